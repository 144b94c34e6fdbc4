"""What happened in a run, as plain data. Times are seconds since 1970."""

from dataclasses import dataclass, field
from typing import Any

ACKNOWLEDGED = "acknowledged"
# A 4xx: it has not happened, and never will.
REFUSED = "refused"
# Any other failure: it may have happened, or may yet, until the next checkpoint.
UNKNOWN = "unknown"

# The time-out that every sandbox is given, and that is renewed.
LIFETIME_SECONDS = 3600
# A node's silence after which its paused sandboxes resume elsewhere, and the others are lost.
SILENT_SECONDS = 6
# No fault, nor any run of them, keeps a call waiting for this long.
HUNG_SECONDS = 50
# The machine with `reserve_disks`. The other's containers can be damaged by a full disk.
RESERVING = "joined"
# The files that clients write.
PATHS = ["/tmp/a", "/root/b", "/deep/er/c"]


@dataclass
class Operation:
    """`subject` is the name that the client gave to a sandbox, a snapshot or a key."""

    client: str
    kind: str
    subject: str
    began: float
    ended: float = 0
    outcome: str = UNKNOWN
    given: dict[str, Any] = field(default_factory=dict)
    seen: Any = None
    # The reply said that the subject, or for a create its snapshot, does not exist.
    absent: bool = False
    error: str = ""


@dataclass
class Fault:
    """`target` is a daemon, a sandbox's name or the direction of a link."""

    kind: str
    machine: str
    target: str
    began: float
    ended: float = 0
    in_flight: int = 0


@dataclass
class Incident:
    """What must never be seen, whatever was asked for."""

    kind: str
    subject: str
    detail: str
    at: float


@dataclass
class Holding:
    """The things of one kind in one place. Up to `spare` may be there that nothing accounts for."""

    kind: str
    place: str
    found: list[str]
    wanted: list[str]
    spare: int = 0


@dataclass
class Count:
    kind: str
    place: str
    found: int
    least: int
    most: int


@dataclass
class Checkpoint:
    """No fault is in force and no call is under way, so nothing unknown can still happen."""

    at: float
    census: list[Holding | Count]


@dataclass
class History:
    operations: list[Operation] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
