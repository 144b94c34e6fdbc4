"""One run: rounds of faults under the workload, each ended by a checkpoint."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from harness import scaled

from .census import count_descriptors, take_census
from .checker import check, check_census
from .history import ACKNOWLEDGED, Checkpoint, History, Incident
from .injector import Injector
from .report import explain
from .site import Site
from .workload import Client, Traffic

CLIENTS = 8
FAULTS_A_ROUND = 100
# How long the cluster has to put itself right once the faults have stopped.
RECOVERY_SECONDS = 45


class Failed(AssertionError):
    pass


def run(seed, faults, backend="container", sanitize=False, progress=lambda _: None):
    """Returns the history, or raises Failed with the account of the first round that went wrong."""
    history = History()
    with Site(backend, sanitize, history.incidents) as site, ThreadPoolExecutor(CLIENTS) as pool:
        trial = _Trial(seed, site, history, pool)
        for done in range(0, faults, FAULTS_A_ROUND):
            # A short run has no time to wait for a node to fall silent.
            trial.shake(min(faults - done, FAULTS_A_ROUND), allow_long=faults >= FAULTS_A_ROUND)
            trial.settle()
            trial.use_everything()
            trial.judge()
            progress(history)
        for client in trial.clients:
            client.give_up_everything()
        trial.settle()
        trial.judge()
    return history


def _keep_trying(attempt, interval):
    deadline = time.monotonic() + scaled(RECOVERY_SECONDS)
    while not (succeeded := attempt()) and time.monotonic() < deadline:
        time.sleep(scaled(interval))
    return succeeded


class _Trial:
    def __init__(self, seed, site, history, pool):
        self._seed, self._site, self._history, self._pool = seed, site, history, pool
        traffic, machines = Traffic(history.operations), list(site.by_name.values())
        self.clients = [
            Client(f"c{n}", seed, site, machines[n % len(machines)], traffic)
            for n in range(CLIENTS)
        ]
        self._injector = Injector(seed, site, self.clients, traffic, history.faults)
        for client in self.clients:
            assert client.create() and client.tidy(), f"with no fault yet: {client.last}"
        self._branch(self.clients[0])
        self._descriptors = count_descriptors(site)

    @staticmethod
    def _branch(client):
        """Under faults these may fail, so a short run could pass though they never work."""
        [box] = client.boxes.values()
        for step in client.snapshot, client.fork, lambda box: client.roll_back(box, *box.history):
            step(box)
            assert client.last.outcome == ACKNOWLEDGED, f"with no fault yet: {client.last}"

    def shake(self, faults, allow_long):
        stop = threading.Event()
        working = [self._pool.submit(client.work, stop) for client in self.clients]
        try:
            self._injector.inject(faults, allow_long)
        finally:
            stop.set()
        for one in working:
            one.result()

    def _note_stuck(self, subject, detail):
        self._history.incidents.append(Incident("stuck", subject, detail, time.time()))

    def settle(self):
        """Waits for the books to balance, and records them as they are if they do not."""
        census, obstacle = [], ""

        def balances():
            nonlocal census, obstacle
            tidy = list(self._pool.map(Client.tidy, self.clients))
            obstacle = next(
                (c.last for c, ok in zip(self.clients, tidy, strict=True) if not ok), ""
            )
            try:
                if not obstacle:
                    census = take_census(self._site, self.clients, self._descriptors)
            except (httpx.HTTPError, FileNotFoundError) as error:
                obstacle = repr(error)
            return not obstacle and not check_census(census, 0)

        if not _keep_trying(balances, 0.5) and obstacle:
            self._note_stuck("the cluster", str(obstacle))
        self._history.checkpoints.append(Checkpoint(time.time(), census))

    def use_everything(self):
        def use(client):
            for proof in client.proofs():
                if not _keep_trying(proof, 0.5):
                    return self._note_stuck(client.last.subject, str(client.last))

        list(self._pool.map(use, self.clients))

    def judge(self):
        if violations := check(self._history, scaled(1)):
            raise Failed(explain(self._seed, self._history, violations, self._site))
