"""What a pause, snapshot, rollback or fork keeps."""

import random
import time

import pytest
from harness import scaled, wait_until
from harness.keeper import Keeper


@pytest.fixture
def keeper(cluster):
    started = Keeper.start(cluster)
    yield started
    cluster.api("DELETE", f"/sandboxes/{started.id}")


@pytest.mark.lab
def test_memory_open_files_a_server_and_new_files_survive_each_pause(keeper):
    for cycle in range(2):
        keeper.cycle(cycle)


@pytest.mark.slow
def test_long_after_a_pause_the_clock_is_right_and_timers_fire(keeper):
    keeper.pause()
    # Longer than the error that check_clock allows.
    time.sleep(5 + scaled(1))
    keeper.resume()
    keeper.check_clock()
    began = time.monotonic()
    keeper.ask("clock", 2000)
    assert time.monotonic() - began > 1.9


@pytest.mark.slow
@pytest.mark.only("microvm", "a container's copies may have files only")
def test_a_copy_ends_open_connections_and_takes_new_ones_while_the_source_keeps_them(
    cluster, keeper
):
    source = keeper
    for _ in range(2):
        with source.send("block"):
            wait_until(lambda source=source: source.ask("readers") == 1, "the read to block")
            (child,) = source.fork(1)
            child.check()
            wait_until(lambda child=child: child.ask("readers") == 0, "the copy's read to end")
            assert source.ask("readers") == 1
        source.kill()
        source = child
    source.kill()


class ModelRun:
    """Random operations on a few sandboxes, each of which is compared with its model."""

    def __init__(self, first, seed):
        self.cluster = first.cluster
        self.random = random.Random(seed)
        self.keepers = [first]
        self.snapshots = []
        # By the id of a sandbox or snapshot: the snapshots that lead up to it.
        self.ancestors = {first.id: []}
        self.history = {first.id: []}

    def add(self, keeper, source):
        self.keepers.append(keeper)
        self.ancestors[keeper.id] = self.history[keeper.id] = self.ancestors[source.id]

    def checkpoint(self, keeper):
        snapshot = keeper.snapshot()
        self.snapshots.append(snapshot)
        line = [*self.ancestors[keeper.id], snapshot]
        self.ancestors[snapshot.id] = self.ancestors[keeper.id] = line
        self.history[keeper.id] = [*self.history[keeper.id], snapshot]

    def roll_back(self, keeper):
        history = [snapshot for snapshot in self.history[keeper.id] if snapshot in self.snapshots]
        told = self.cluster.api("GET", f"/sandboxes/{keeper.id}/history").json()["snapshots"]
        assert [row["snapshotID"] for row in told] == [snapshot.id for snapshot in history]
        if history:
            snapshot = self.random.choice(history)
            keeper.roll_back(snapshot)
            self.ancestors[keeper.id] = self.ancestors[snapshot.id]

    def fork(self, keeper):
        for child in keeper.fork(self.random.randint(1, 2)):
            self.add(child, keeper)

    def restore(self, _):
        snapshot = self.random.choice(self.snapshots)
        self.add(Keeper.restore(self.cluster, snapshot), snapshot)

    def pause(self, keeper):
        keeper.pause()
        keeper.resume()

    def delete_snapshot(self, _=None):
        snapshot = self.snapshots.pop(self.random.randrange(len(self.snapshots)))
        assert self.cluster.api("DELETE", f"/snapshots/{snapshot.id}").status_code == 204

    def kill_down_to(self, count):
        while len(self.keepers) > count:
            keeper = self.keepers.pop(self.random.randrange(len(self.keepers)))
            keeper.check()
            keeper.kill()

    def run(self, rounds):
        self.checkpoint(self.keepers[0])
        # A round makes more snapshots than it deletes, so there is always one.
        steps = [self.checkpoint, self.checkpoint, self.roll_back, self.fork, self.restore]
        steps += [self.pause]
        for _ in range(rounds):
            self.random.shuffle(steps)
            for step in steps:
                keeper = self.random.choice(self.keepers)
                keeper.change(self.random)
                print(step.__name__, keeper.id)
                step(keeper)
                keeper.check()
                self.kill_down_to(3)
            self.delete_snapshot()
        while self.snapshots:
            self.delete_snapshot()
        self.kill_down_to(0)


@pytest.mark.parametrize(
    "rounds", [pytest.param(1, marks=pytest.mark.lab), pytest.param(20, marks=pytest.mark.slow)]
)
def test_random_writes_checkpoints_rollbacks_forks_and_deletes_match_a_model(keeper, rounds):
    ModelRun(keeper, seed=rounds).run(rounds)
