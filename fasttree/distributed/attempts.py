"""A fit on Dask: the client starts attempts on the workers that hold the rows, until one ends."""

from __future__ import annotations

import contextlib
import secrets
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..builders.checkpoints import Checkpoint
from ..builders.interrupts import map_until_halted
from ..builders.reader import Rows
from ..estimators.loading import CheckpointFile, first_seed
from ..lazy import need
from ..model.fitted import Model
from ..notices import collecting_warnings, warn
from ..workers import running
from .fitting import fit_across
from .links import Disconnected, Links, Tls

WATCH_SECONDS = 0.2


class Attempt(NamedTuple):
    """What all workers are told. They meet in the scheduler's metadata, under `name`."""

    name: str
    token: bytes
    size: int
    estimator: Any
    titles: list[str]  # of the evaluation sets
    local: bool
    seed: int
    start: dict[str, Any] | None  # the state of the model that earlier attempts reached
    ports: Sequence[int]


class Outcome(NamedTuple):
    state: dict[str, Any] | None  # of the model so far
    interruption: str = ""  # if that is not the whole model
    warnings: Sequence[tuple[str, type[Warning]]] = ()


class _Progress(Checkpoint):
    """A checkpoint that starts from the earlier attempts' model, and remembers how to get the latest one."""

    def __init__(self, attempt: Attempt, links: Links, offers: list[Callable[[], Model]]) -> None:
        storage = None if attempt.estimator.checkpoint is None else CheckpointFile(attempt.estimator)
        super().__init__(storage, attempt.seed, links)
        self.links = links
        self.offers = offers
        if attempt.start:
            self.saved = Model.from_state(attempt.start)
            self.seed = int(self.saved.records["seed"])

    def offer(self, snapshot: Callable[[], Model]) -> None:
        def with_seed() -> Model:
            (model := snapshot()).records["seed"] = self.seed
            return model

        self.offers[:] = [with_seed]
        self.links.check()
        super().offer(snapshot)


def _tls_of(worker: Any) -> Tls | None:
    """The cluster's own certificates and ciphers, if its workers use them."""
    security = worker.security
    if not (worker.address.startswith(("tls:", "wss:")) or security.require_encryption):
        return None
    tls = Tls(*(find("worker")["ssl_context"] for find in (security.get_listen_args, security.get_connection_args)))
    if None in tls:
        raise ValueError("the cluster requires encryption, but its Security has no certificate for the workers")
    return tls


def train(attempt: Attempt, rank: int, places: list[tuple[int, int]], *partitions: Any) -> Outcome:
    """`places` gives each partition's set, of which the first is trained on, and its number there."""
    distributed = need("distributed", "dask")
    worker, client = distributed.get_worker(), distributed.get_client()
    key, links = worker.get_current_task(), Links(rank, attempt.size, attempt.token, _tls_of(worker))
    distributed.secede()  # Else two fits could each hold a thread that the other waits for.
    shards: list[dict[int, Rows]] = [{} for _ in range(1 + len(attempt.titles))]
    for (k, number), fields in zip(places, partitions, strict=True):
        shards[k][number] = Rows(*fields)._replace(title=["", *attempt.titles][k])
    halt, is_over, offers = np.zeros(1, np.int64), threading.Event(), list[Callable[[], Model]]()

    def watch() -> None:
        """A task is cancelled when its client closes. One that stops by request still gives its outcome."""
        with contextlib.suppress(Exception):  # Without the scheduler, no one waits for the model.
            while worker.state.tasks[key].state in ("executing", "long-running") and "clos" not in worker.status.name:
                if is_over.wait(WATCH_SECONDS) or client.get_metadata([attempt.name, "stop"], False):
                    break
        if not is_over.is_set():
            links.interrupt()
            halt.fill(1)

    def fit(_: object) -> Outcome:
        links.connect(
            "127.0.0.1" if worker.address.startswith("inproc") else distributed.comm.get_address_host(worker.address),
            lambda rank, address: client.set_metadata([attempt.name, str(rank)], address),
            lambda rank: client.get_metadata([attempt.name, str(rank)], None),
            attempt.ports,
        )
        options: Any = {"local": attempt.local, "most_threads": worker.state.nthreads}
        options["new_checkpoint"] = lambda: _Progress(attempt, links, offers)
        with collecting_warnings() as warnings:
            model = fit_across(links, attempt.estimator, *shards, **options)
        every = [warning for theirs in links.allgather(warnings) for warning in theirs]
        return Outcome(model.state(), warnings=[*dict.fromkeys(every)])

    try:
        with running(watch, 1, is_over.set), contextlib.closing(links):
            return map_until_halted(fit, [None], 1, halt)[0]
    except (Disconnected, KeyboardInterrupt) as error:  # Growers raise the latter when they are halted.
        return Outcome(offers[0]().state() if offers else None, str(error) or "the fit was told to stop")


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
    """Wait for a task's outcome, or give None if its worker is lost meanwhile. A task's own error is raised."""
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


def fit_on_workers(
    client: Any, estimator: Any, sets: list[list[Any]], titles: list[str], local: bool, ports: Sequence[int]
) -> Model:
    """`sets` holds the delayed partitions of the training rows, and of each evaluation set."""
    places = [(k, number) for k, own in enumerate(sets) for number in range(len(own))]
    partitions = dict(zip(places, client.compute([x for own in sets for x in own]), strict=True))
    seed, start, n_failures, tasks = first_seed(estimator), None, 0, dict[str, Any]()
    try:
        while n_failures < MOST_FAILURES:
            by_worker, name = _locate(client, partitions), f"fasttree-fit-{uuid.uuid4().hex}"
            plan = Attempt(name, secrets.token_bytes(32), len(by_worker), estimator, titles, local, seed, start, ports)
            tasks = {
                address: client.submit(
                    _Task(plan, rank, own), *map(partitions.get, own), key=f"{name}{rank}", workers=[address], retries=0
                )
                for rank, (address, own) in enumerate(by_worker.items())
            }
            state, interruption, warnings = _outcome(client, name, tasks)
            if state and not interruption:
                for warning in warnings:
                    warn(*warning)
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
