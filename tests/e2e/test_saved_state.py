"""What a pause, snapshot, rollback or fork of a microVM keeps."""

import random
import time

import pytest
from harness import scaled, wait_until
from harness.keeper import Keeper

pytestmark = pytest.mark.only("microvm", "containers' memory is not saved")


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
        self.snapshots = [first.snapshot()]

    def checkpoint(self, keeper):
        self.snapshots.append(keeper.snapshot())

    def roll_back(self, keeper):
        keeper.roll_back(self.random.choice(self.snapshots))

    def fork(self, keeper):
        self.keepers += keeper.fork(self.random.randint(1, 2))

    def restore(self, _):
        self.keepers.append(Keeper.restore(self.cluster, self.random.choice(self.snapshots)))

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


@pytest.mark.lab
def test_random_writes_checkpoints_rollbacks_forks_and_deletes_match_a_model(keeper):
    ModelRun(keeper, seed=1).run(rounds=1)
