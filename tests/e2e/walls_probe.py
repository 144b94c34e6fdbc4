"""Prints, as JSON, what confines the process that runs it. None of the calls that it asks about is
carried out."""

import ctypes
import fcntl
import json
import mmap
import os
import struct
import sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
MARK = 0x600DCA11
SECCOMP, PRCTL = 317, 157
NOTICE_RECEIVE, NOTICE_ANSWER = 0xC0502100, 0xC0182101


def call(*words):
    return libc.syscall(*map(ctypes.c_ulong, words))


def intercept_marked_calls():
    """Adds a filter that hands us each call whose last argument is MARK. A refusal by an earlier
    filter takes precedence, so we see just those that the kernel would have carried out."""
    steps = [(0x20, 0, 0, 56), (0x15, 0, 1, MARK), (6, 0, 0, 0x7FC00000), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    assert call(PRCTL, 38, 1, 0, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
    listener = call(SECCOMP, 1, 8, ctypes.addressof(program), 0, 0, 0)
    assert listener >= 0, os.strerror(ctypes.get_errno())
    return listener


def passing(calls):
    """Those of the calls, each a number and arguments, that the filter lets through."""
    listener = intercept_marked_calls()
    answerer = os.fork()
    while answerer == 0:
        notice = bytearray(80)
        fcntl.ioctl(listener, NOTICE_RECEIVE, notice)
        fcntl.ioctl(listener, NOTICE_ANSWER, notice[:8] + struct.pack("qiI", MARK, 0, 0))
    os.close(listener)
    passed = [words for words in calls if call(*(words + [0] * 6)[:6], MARK) == MARK]
    os.kill(answerer, 9)
    return passed


def reaches_ioctl(instruction, number, request):
    """Whether ioctl(-1, request) by that entry gets as far as EBADF."""
    # push rbx; mov eax, number; mov ebx and edi, -1; mov ecx and esi, request; ...; pop rbx; ret
    loads = zip(b"\xb8\xbb\xbf\xb9\xbe", [number, -1, -1, request, request], strict=True)
    page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(b"\x53" + b"".join(struct.pack("<Bi", *load) for load in loads))
    page.write(instruction + b"\x5b\xc3")
    child = os.fork()
    if child == 0:
        call(PRCTL, 4, 0, 0, 0, 0, 0)  # PR_SET_DUMPABLE: a kill leaves no core
        enter = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        os._exit(-enter())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9


def is_masked(path):
    if path.is_dir():
        return not any(path.iterdir()) and path.stat().st_dev != path.parent.stat().st_dev
    return path.is_char_device() and path.stat().st_rdev == os.makedev(1, 3)


def capabilities(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {line[:6]: int(line[7:], 16) for line in lines if line.startswith("Cap")}


def may_trace(pid):
    """Linux asks the same of whoever opens a process's memory."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDWR))
    except PermissionError:
        return False
    return True


def existing(patterns):
    return [path for pattern in patterns for path in Path("/").glob(pattern[1:])]


asked = json.load(sys.stdin)
entries = {"i386": (b"\xcd\x80", 54), "x32": (b"\x0f\x05", 0x40000000 + 514)}
entries["x86-64"] = (b"\x0f\x05", 16)
seen = {
    "uid": os.getuid(),
    "capabilities": [capabilities(1), capabilities("self")],
    "traced": [may_trace(1), may_trace("self")],
    "masked": {str(path): is_masked(path) for path in existing(asked["masked"])},
    "read_only": {
        str(path): bool(os.statvfs(path).f_flag & os.ST_RDONLY)
        for path in existing(asked["read_only"])
    },
    "entries": {
        name: [request for request in asked["requests"] if reaches_ioctl(*entry, request)]
        for name, entry in entries.items()
    },
    "passing": passing(asked["calls"]),
}
print(json.dumps(seen))
