import os
import time


def scaled(seconds):
    """A time limit, stretched on an emulated host."""
    return seconds * int(os.environ.get("CUBE_TIME_SCALE", "1"))


def wait_until(condition, what=None, timeout=60, interval=0.05):
    """Calls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + scaled(timeout)
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what or condition}; last saw {value!r}")
        time.sleep(scaled(interval))
    return value
