"""10,000 trials under seeded faults. STORM_TRIALS makes it shorter."""

import os
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

from support.models import ModelReply, call, prompt_of
from support.project import case, check, contains

TRIALS = int(os.environ.get("STORM_TRIALS", "10000"))
REPEAT = 10
CASES = TRIALS // REPEAT
SLOTS = 4
OF_THE_ENDPOINT = {"429": 0.004, "500": 0.004, "cut": 0.004, "stall": 0.001}


class Storm:
    """The agent's model, which once `raging` also fails and kills."""

    def __init__(self, cluster):
        self.cluster, self.driver, self.raging = cluster, None, False
        self.dealt, self._requests = Counter(), 0
        self._random, self._lock = random.Random(2026), threading.Lock()
        kills = ["runtime"] * 20 + ["actor"] * 8 + ["driver"] * 3 + ["node"] * 2
        self._random.shuffle(kills)
        self._kills = {(n + 1) * 2 * TRIALS // (len(kills) + 2): k for n, k in enumerate(kills)}

    def respond(self, request):
        if fault := self._next_fault():
            return self._strike(fault, request)
        number = prompt_of(request).removeprefix("task ")
        if any(message["role"] == "assistant" for message in request.messages):
            return ModelReply(f"Wrote {number}.")
        return call("write", file_path=f"{number}.txt", content="x")

    def _next_fault(self):
        with self._lock:
            if not self.raging:
                return None
            self._requests += 1
            weights = [*OF_THE_ENDPOINT.values(), 1 - sum(OF_THE_ENDPOINT.values())]
            (fault,) = self._random.choices([*OF_THE_ENDPOINT, None], weights)
            fault = self._kills.get(self._requests, fault)
            self.dealt[fault] += 1
            return fault

    def _strike(self, fault, request):
        if fault in ("429", "500"):
            return ModelReply("try later", status=int(fault))
        worker = self.cluster.worker_of(request)
        with suppress(psutil.Error, OSError, IndexError):  # Another fault got there first.
            if fault == "stall":
                time.sleep(8)
            if fault == "driver":
                self.driver.kill()
            if fault == "actor":
                worker.actors()[0].kill()
            if fault == "runtime":
                [p for p, line in worker.processes().items() if "--profile" in line][-1].kill()
            if fault == "node":
                worker.kill()
                self.cluster.add_worker(SLOTS // 2)
        return ModelReply("Half a rep", cut=True)


def watched(project, process, folder):
    """The outcome, and the peak resident MiB of the driver with all its promptfoo processes."""
    peak, driver = [0], psutil.Process(process.pid)

    def watch():
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [driver, *driver.children(recursive=True)]
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in family))
            time.sleep(0.25)

    threading.Thread(target=watch, daemon=True).start()
    return project.finish(process, folder, timeout=7200, quietly=True), peak[0] / 2**20


def verdict(trial):
    return [trial[name] for name in ("status", "output", "reasons", "metrics")]


def test_each_trial_is_stored_once_with_the_verdict_of_a_calm_run(cluster, project):
    cluster.add_worker(SLOTS // 2), cluster.add_worker(SLOTS // 2)
    storm = Storm(cluster)
    project.agent.respond = storm.respond
    project.candidate(model={"retries": 2}, requestTimeoutMs=5000)
    project.cases(
        *(
            case(
                f"case-{number}",
                check("files", onlyChanged=[f"{number}.txt"], exists=[f"{number}.txt"]),
                contains("Wrote" if number % 3 else "never said"),
                prompt=f"task {number}",
            )
            for number in range(CASES)
        )
    )
    flags = ("e2e", "--cluster", cluster.address, "--jobs", SLOTS)
    calm, calm_peak = watched(
        project, project.start(*flags, "--out", "calm"), project.root / "calm"
    )
    assert Counter(calm.statuses.values())["fail"] == len(range(0, CASES, 3))
    assert calm.code == 1

    storm.raging, codes, peaks, began = True, [], [], time.monotonic()
    while len(codes) < 10 and codes[-1:] != [1]:
        where = ("--resume", "storm") if codes else ("--out", "storm", "--repeat", REPEAT)
        storm.driver = project.start(*flags, *where)
        stormy, peak = watched(project, storm.driver, project.root / "storm")
        codes.append(stormy.code), peaks.append(round(peak))
    trials = stormy.results["trials"]
    print(f"\n{time.monotonic() - began:.0f} s; exit codes {codes}; faults {dict(storm.dealt)}")
    print(f"{sum(trial['retried'] for trial in trials)} trials were run again")
    print(f"peak MiB: {calm_peak:.0f} for {CASES} trials, and {peaks} for {TRIALS}")

    assert codes.count(-9) == storm.dealt["driver"] == 3
    assert set(storm.dealt) >= {*OF_THE_ENDPOINT, "runtime", "actor", "node"}
    assert len({(t["caseId"], t["repeat"]) for t in trials}) == len(trials) == TRIALS
    assert len(list(stormy.folder.glob("trials/*.json"))) == TRIALS
    expected = {trial["caseId"]: verdict(trial) for trial in calm.results["trials"]}
    assert [t for t in trials if verdict(t) != expected[t["caseId"]]] == []
