"""Whose sandbox this is. The gate starts before that is known, and a fork changes it."""

import json
from pathlib import Path
from typing import NamedTuple


class Claim(NamedTuple):
    token_digest: str
    environment: dict[str, str]


def read() -> Claim:
    try:
        claim = json.loads(Path("/dev/cubicle/claim.json").read_bytes())
    except FileNotFoundError:
        return Claim("", {})
    return Claim(claim.get("access_token_sha256", ""), claim["environment"])
