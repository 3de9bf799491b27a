"""A Dask worker's part in one attempt at a fit."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..builders.checkpoints import Checkpoint
from ..builders.interrupts import map_until_halted
from ..builders.reader import Rows
from ..estimators.checkpoints import CheckpointFile
from ..model.fitted import Model
from ..optional import need
from ..workers import running
from .fitting import fit_across
from .links import Disconnected, Links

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


class Outcome(NamedTuple):
    state: dict[str, Any] | None  # of the model so far
    interruption: str = ""  # if that is not the whole model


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


def train(attempt: Attempt, rank: int, places: list[tuple[int, int]], *partitions: Any) -> Outcome:
    """`places` gives each partition's set, of which the first is trained on, and its number there."""
    distributed = need("distributed", "dask")
    worker, client = distributed.get_worker(), distributed.get_client()
    key, links = worker.get_current_task(), Links(rank, attempt.size, attempt.token)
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

    def fit(_: object) -> Model:
        links.connect(
            distributed.comm.get_address_host(worker.address),
            lambda rank, address: client.set_metadata([attempt.name, str(rank)], address),
            lambda rank: client.get_metadata([attempt.name, str(rank)], None),
        )
        options: Any = {"local": attempt.local, "most_threads": worker.state.nthreads}
        return fit_across(
            links, attempt.estimator, *shards, new_checkpoint=lambda: _Progress(attempt, links, offers), **options
        )

    try:
        with running(watch, 1, is_over.set), contextlib.closing(links):
            return Outcome(map_until_halted(fit, [None], 1, halt)[0].state())
    except (Disconnected, KeyboardInterrupt) as error:  # Growers raise the latter when they are halted.
        return Outcome(offers[0]().state() if offers else None, str(error) or "the fit was told to stop")
