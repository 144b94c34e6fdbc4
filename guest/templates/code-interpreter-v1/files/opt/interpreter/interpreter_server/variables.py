"""A sandbox's environment variables, and the code that brings a running kernel up to date."""

import json
import os
import re
import shlex
from collections.abc import Callable

Variables = dict[str, str]

CLAIM_FILE = "/dev/cubicle/claim.json"
SANDBOX_ID = "E2B_SANDBOX_ID"


def of_sandbox() -> Variables:
    """Read each time: this server was started before the sandbox had its identity."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SUDO_")}
    try:
        with open(CLAIM_FILE) as file:
            return inherited | dict(json.load(file)["environment"])
    except FileNotFoundError:
        return inherited


def _python(name: str, value: str | None) -> str:
    if value is None:
        return f"__import__('os').environ.pop({name!r}, None)"
    code = f"__import__('os').environ[{name!r}] = {value!r}"
    # A new id means that this kernel is one of the copies of a snapshot.
    return code + "; __import__('interpreter_python').reseed()" if name == SANDBOX_ID else code


def _node(name: str, value: str | None) -> str:
    variable = f"process.env[{json.dumps(name)}]"
    return f"delete {variable};" if value is None else f"{variable} = {json.dumps(value)};"


def _bash(name: str, value: str | None) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return ":"  # no script could read it
    if value is None:
        return f"unset {name}"
    if value.isprintable():
        return f"export {name}={shlex.quote(value)}"
    # The kernel types into a terminal, which would act on control characters.
    escaped = "".join(f"\\x{byte:02x}" for byte in value.encode())
    return f"export {name}=$'{escaped}'"


SETTERS: dict[str, Callable[[str, str | None], str]] = {
    "python": _python,
    "javascript": _node,
    "typescript": _node,
    "bash": _bash,
}


def change(language: str, old: Variables, new: Variables, forced: set[str]) -> str:
    """Code that sets what differs and what is `forced`, and so leaves the user's own alone."""
    setter = SETTERS.get(language)
    names = sorted(n for n in old | new if n in forced or old.get(n) != new.get(n))
    return "\n".join(setter(name, new.get(name)) for name in names) if setter else ""
