"""The client's part in a fit on Dask: attempts on the workers that hold the rows, until one ends."""

from __future__ import annotations

import contextlib
import secrets
import uuid
from collections import defaultdict
from typing import Any

from ..estimators.checkpoints import first_seed
from ..model.fitted import Model
from ..optional import need
from .worker import Attempt, Outcome, train

POLL_SECONDS = 0.2
WORKER_SECONDS = 120  # A cluster without any worker is waited for so long.
MOST_FAILURES = 3  # in a row, without a further round or tree


def _wait(futures: list[Any], until: str) -> None:
    with contextlib.suppress(TimeoutError):
        need("distributed", "dask").wait(futures, POLL_SECONDS, until)


def _locate(client: Any, partitions: dict[tuple[int, int], Any]) -> dict[str, list[tuple[int, int]]]:
    """The partitions by worker, once all are computed. Dask computes those of a lost worker again."""
    while True:
        client.wait_for_workers(1, WORKER_SECONDS)
        for future in partitions.values():
            if future.done() and future.status != "finished":
                future.result()
        holders = client.who_has([*partitions.values()])
        if all(holders.get(future.key) for future in partitions.values()):
            break
        _wait([*partitions.values()], "ALL_COMPLETED")
    by_worker: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for place, future in partitions.items():
        by_worker[min(holders[future.key], key=lambda address: len(by_worker.get(address, ())))].append(place)
    return by_worker


def _fetch(client: Any, address: str, task: Any) -> Outcome | None:
    """None if the worker is lost meanwhile. A task's own error is raised."""
    seconds = 2.0
    while address in client.nthreads():
        try:
            return task.result(seconds)
        except need("distributed", "dask").KilledWorker:
            break
        except TimeoutError:
            if task.status == "error":
                raise
            seconds *= 2
    return None


def _outcome(client: Any, name: str, tasks: dict[str, Any]) -> Outcome:
    """The whole model from any worker, or else the largest from those that are left."""
    pending, found, is_stopped = dict(tasks), Outcome(None, "a worker was lost"), False
    while pending:
        _wait([*pending.values()], "FIRST_COMPLETED")
        alive = client.nthreads()
        for address in [x for x, task in pending.items() if task.done() or x not in alive]:
            outcome = _fetch(client, address, pending.pop(address))
            if outcome and not outcome.interruption:
                return outcome
            found = max(outcome or found, found, key=lambda x: _count_trees(x.state))
            if not is_stopped:
                client.set_metadata([name, "stop"], is_stopped := True)
    return found


def _count_trees(state: dict[str, Any] | None) -> int:
    return len(Model.from_state(state).trees) if state else 0


def fit_on_workers(client: Any, estimator: Any, sets: list[list[Any]], titles: list[str], local: bool) -> Model:
    """`sets` holds the delayed partitions of the training rows, and of each evaluation set."""
    places = [(k, number) for k, own in enumerate(sets) for number in range(len(own))]
    partitions = dict(zip(places, client.compute([x for own in sets for x in own]), strict=True))
    seed, start, n_failures, tasks = first_seed(estimator), None, 0, dict[str, Any]()
    try:
        while n_failures < MOST_FAILURES:
            by_worker, name = _locate(client, partitions), f"fasttree-fit-{uuid.uuid4().hex}"
            plan = Attempt(name, secrets.token_bytes(32), len(by_worker), estimator, titles, local, seed, start)
            tasks = {
                address: client.submit(
                    _Task(plan, rank, own), *map(partitions.get, own), key=f"{name}{rank}", workers=[address], retries=0
                )
                for rank, (address, own) in enumerate(by_worker.items())
            }
            state, interruption = _outcome(client, name, tasks)
            if state and not interruption:
                return Model.from_state(state)
            client.cancel([*tasks.values()])
            has_grown = _count_trees(state) > _count_trees(start)
            start, n_failures = (state, 0) if has_grown else (start, n_failures + 1)
        raise RuntimeError(
            f"the fit was interrupted {MOST_FAILURES} times without progress, last because {interruption}; "
            "check that the workers have enough memory, and can open connections to each other"
        )
    finally:
        for future in [*tasks.values(), *partitions.values()]:
            future.release()


class _Task:
    """Dask would search arguments for keys and futures, but takes a callable as it is."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *partitions: Any) -> Outcome:
        return train(*self.arguments, *partitions)
