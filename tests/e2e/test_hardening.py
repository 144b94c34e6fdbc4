"""Every program and library that is installed was built with the usual defences."""

import os
import re
import subprocess

import pytest
from harness import ROOT

pytestmark = pytest.mark.only("container", "it does not depend on the backend")

# A static program has the C library's own uses of these defences, so only our code can tell. These
# are in each of them; the first has a buffer, and the second prints.
OUR_FUNCTIONS = ["log_write", "xasprintf"]


def output(*command):
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})


def layout_faults(path):
    told = output("readelf", "--wide", "--file-header", "--segments", "--dynamic", path)
    good = {
        "position-independent": re.search(r"Type:\s+DYN", told),
        "RELRO": "GNU_RELRO" in told,
        "immediate binding": "BIND_NOW" in told,
        "no executable stack": re.search(r"GNU_STACK.* RW +0x", told),
        "no writable code": not re.search(r"LOAD.* RWE ", told),
        "no text relocations": "TEXTREL" not in told,
        "no run path": not re.search(r"\((RPATH|RUNPATH)\)", told),
    }
    return {defence for defence, holds in good.items() if not holds}


def code_faults(path):
    uses = output("nm", "--dynamic", "--undefined-only", path)
    if "GLIBC" not in uses:
        uses = "".join(output("objdump", f"--disassemble={name}", path) for name in OUR_FUNCTIONS)
    good = {
        "stack protector": "__stack_chk_fail" in uses,
        "fortified calls": re.search(r"__\w+_chk\b", uses),
    }
    return {defence for defence, holds in good.items() if not holds}


def test_every_installed_binary_is_hardened(tmp_path):
    install = subprocess.check_output(["ninja", "-t", "commands", "-s", "install"], cwd=ROOT)
    places = {"DESTDIR": str(tmp_path), "PREFIX": "/usr"}
    subprocess.run(["sh", "-ec", install], cwd=ROOT, env=os.environ | places, check=True)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert {"cube-vmm", "cube-agent", "libcubicle.so.1"} <= {path.name for path in binaries}
    faults = {path.name: layout_faults(path) | code_faults(path) for path in binaries}
    # The programs carry these as bytes. They are too small to have anything to guard.
    plugins = list(ROOT.glob("build/generated/**/*.plugin.so"))
    faults |= {path.name: layout_faults(path) for path in plugins}
    assert plugins and not any(faults.values()), faults
    assert not [path for path in files if path.stat().st_mode & 0o6022]


def test_all_code_is_compiled_to_probe_large_stack_frames():
    """That leaves no mark that each binary must have."""
    commands = subprocess.check_output(["ninja", "-t", "commands", "install"], cwd=ROOT, text=True)
    compiles = [line for line in commands.splitlines() if re.search(r"\.c -o .*", line)]
    ours = [line for line in compiles if "-target bpf" not in line]
    assert ours and all("-fstack-clash-protection" in line for line in ours)


CODE = {"stack protector", "fortified calls"}


@pytest.mark.parametrize(
    ("flags", "faults"),
    [
        ("-no-pie", {"position-independent"}),
        ("-static-pie", set()),
        ("-Wl,-z,norelro,-z,lazy", {"RELRO", "immediate binding"}),
        ("-Wl,-z,execstack,-rpath,/opt", {"no executable stack", "no run path"}),
        ("-fno-pie -mcmodel=large -pie", {"no text relocations"}),
        ("-DWRITABLE_CODE", {"no writable code"}),
    ],
)
def test_the_checks_find_what_a_program_lacks(tmp_path, flags, faults):
    (tmp_path / "soft.c").write_text(
        """
        #include <stdio.h>
        #ifdef WRITABLE_CODE
        __asm__(".pushsection .both, \\"awx\\"; ret; .popsection");
        #endif
        void log_write(int n) { char text[64]; sprintf(text, "%d", n); puts(text); }
        int main(int n, char **words) { log_write(n); }
        """
    )
    soft = f"cc -O1 -fno-stack-protector -U_FORTIFY_SOURCE -Wl,-z,now {flags} soft.c -o soft"
    subprocess.run(soft.split(), cwd=tmp_path, check=True, capture_output=True)
    assert layout_faults(tmp_path / "soft") == faults
    assert code_faults(tmp_path / "soft") == CODE
