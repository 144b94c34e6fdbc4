"""A benchmark is a function that measures us and a peer in one run, and returns rows."""

from dataclasses import dataclass

REGISTERED = []


@dataclass
class Row:
    name: str
    ours: float
    peer: float | None
    unit: str
    target: str | None = None
    met: bool | None = None

    @classmethod
    def ratio(cls, name, ours, peer, unit, *, at_most=None, at_least=None):
        """A row whose target is a bound on ours / peer."""
        if at_most is not None:
            return cls(name, ours, peer, unit, f"ratio <= {at_most}", ours <= at_most * peer)
        return cls(name, ours, peer, unit, f"ratio >= {at_least}", ours >= at_least * peer)


def benchmark(lab=False):
    """Registers a benchmark. `lab` says that it needs KVM, and so the lab on a host without."""

    def register(function):
        area = function.__module__.rpartition(".")[2]
        REGISTERED.append((f"{area}.{function.__name__}", function, lab))
        return function

    return register
