"""When a lost worker counts against a trial, and when against the cluster's room."""

import queue
import threading
import time
from types import SimpleNamespace

from dsh_evals.cluster import executor
from dsh_evals.cluster.executor import Cluster, LostError
from dsh_evals.cluster.room import Room
from dsh_provider import Lab


class Feed:
    def __init__(self, *specs, wait=0):
        self.waiting, self.wait, self.events = queue.SimpleQueue(), wait, []
        self.taken, self.was_empty = {}, threading.Event()
        for spec in specs:
            self.waiting.put(spec)

    def next(self, slot):
        time.sleep(self.wait)
        try:
            self.taken[slot] = self.waiting.get_nowait()
        except queue.Empty:
            return self.was_empty.set()
        return self.taken[slot]

    def finished(self, slot, attempt):
        self.events.append(attempt)

    def lost(self, slot, why, *, begun=True):
        self.events.append("lost" if begun else "given back")
        self.waiting.put(self.taken[slot])

    def abandoned(self, slot, error):
        self.events.append(error)


class Worker:
    def __init__(self, **behaviour):
        idle = dict.fromkeys(("arrive", "open", "close", "kill"), lambda: None)
        vars(self).update(idle | {"run": str.upper} | behaviour)


def run(feed, slots, *workers):
    hired = iter(workers)
    Cluster(Lab({}), Room(1, 1, 60), lambda _: next(hired)).run(slots, feed)
    return feed.events


def test_a_worker_that_died_while_idle_is_no_loss_of_the_next_trials():
    calls = []

    def arrive():
        calls.append("arrive")
        if len(calls) > 1:
            raise LostError

    assert run(Feed("a", wait=0.2), 1, Worker(arrive=arrive), Worker()) == ["given back", "A"]


def test_the_wait_for_room_starts_when_the_last_long_trial_loses_its_worker(monkeypatch):
    now, feed = [0], Feed("a")
    monkeypatch.setattr(executor, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def run_for_long(_):
        feed.was_empty.wait()
        time.sleep(0.3)
        now[0] = 1000
        time.sleep(0.3)
        raise LostError

    first, second = Worker(run=run_for_long), Worker(run=run_for_long)
    late = Worker(arrive=lambda: time.sleep(0.4))
    assert run(feed, 2, first, second, late, late) == ["lost", "A"]
