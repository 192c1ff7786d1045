"""Asks the cluster, before the first model call, whether it can take the run."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..errors import RefusalError
from ..text import say
from .install import difference, installed
from .requirements import Requirements
from .room import Room

CANNOT_LOAD = "cannot load this version of dsh-evals; install the same dsh-evals[ray] there"
QUIET_SECONDS = 5


def require_fit_workers(room: Room, requirements: Requirements) -> None:
    """A node that joins later is held to the same when it is given a slot."""
    _require_room(room)
    nodes = [node for node in ray.nodes() if node["Alive"] and room.fits(node["Resources"])]
    for node, answer in _ask_each(nodes, room, lambda: installed()):
        if problem := CANNOT_LOAD if isinstance(answer, RayTaskError) else difference(answer):
            raise RefusalError(f"the worker {node} {problem}")
    for node, answer in _ask_each(nodes, room, lambda: requirements.unmet()):
        if answer:
            raise RefusalError(f"the worker {node} {answer}")


def _require_room(room: Room) -> None:
    """With a task of a slot's size, so that an autoscaler sees the demand."""
    task = ray.remote(lambda: None).options(**room.request).remote()
    if ray.wait([task], timeout=min(QUIET_SECONDS, room.patience))[0]:
        return
    say(room.waiting)
    if not ray.wait([task], timeout=max(0, room.patience - QUIET_SECONDS))[0]:
        ray.cancel(task)
        raise room.refusal


def _ask_each(
    nodes: list[dict[str, Any]], room: Room, question: Callable[[], Any]
) -> list[tuple[str, Any]]:
    """By address, the answer or the error raised. A node that is lost meanwhile gives neither."""
    remote = ray.remote(question)
    asked = {
        remote.options(
            num_cpus=0,
            max_retries=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        ).remote(): node["NodeManagerAddress"]
        for node in nodes
    }
    answers = []
    for task in ray.wait(list(asked), num_returns=len(asked), timeout=room.patience)[0]:
        try:
            answers.append((asked[task], ray.get(task)))
        except RayTaskError as error:
            answers.append((asked[task], error))
        except RayError:
            continue
    return answers
