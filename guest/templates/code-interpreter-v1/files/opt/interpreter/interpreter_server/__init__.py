"""E2B's code interpreter API, on port 49999, in front of Jupyter kernels."""
