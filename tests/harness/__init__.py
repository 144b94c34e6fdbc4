"""What the end-to-end tests and the benchmarks share."""

from .cluster import PROGRAMS, ROOT, Cluster
from .waiting import scaled, wait_until

__all__ = ["PROGRAMS", "ROOT", "Cluster", "scaled", "wait_until"]
