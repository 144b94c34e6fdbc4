"""tests/chaos: a workload under faults, and the check of its history.

`workload` and `injector` act on a `site` and write a `history`. At each checkpoint `census` adds
what the machines hold. `checker` judges the whole, and `run` puts them together.
"""
