"""A short run of tests/chaos."""

import pytest
from faults.history import ACKNOWLEDGED
from faults.injector import WEIGHTS
from faults.report import summarise
from faults.run import run

pytestmark = pytest.mark.on_host


def test_a_dozen_faults_lose_nothing_and_leak_nothing(pytestconfig, backend):
    history = run(seed=1, faults=12, backend=backend, sanitize=pytestconfig.option.sanitize)
    print(summarise(history))
    assert len(history.faults) == 12 and {one.kind for one in history.faults} == set(WEIGHTS)
    assert any(one.in_flight for one in history.faults)
    done = {op.kind for op in history.operations if op.outcome == ACKNOWLEDGED}
    assert {"create", "write", "read", "start process", "resume", "kill"} <= done
