"""What the end-to-end tests and the benchmarks share."""

from .api import Api
from .cluster import PROGRAMS, ROOT, Cluster
from .waiting import scaled, wait_until

__all__ = ["PROGRAMS", "ROOT", "Api", "Cluster", "scaled", "wait_until"]
