"""Looking inside a fit: its derivatives, its threads and its checkpoints."""

import contextlib

import numpy as np
import pytest

import fasttree
from fasttree.builders import checkpoints
from fasttree.builders.boosting.scores import Scores, new_schedule
from fasttree.builders.tree.forest_kernel import ForestKernel
from fasttree.builders.tree.general import GeneralBuilder
from fasttree.kernels.boosting.gradients import TOTALS, Derivatives, differentiate
from fasttree.kernels.jit import SERIAL, threads
from fasttree.kernels.jit import threads as team


def derivatives_of(objective, target, raw, share=1.0):
    """(rows, 2): the first column's gradients and hessians, as float32."""
    scores = Scores(SERIAL, target, raw)
    gradients = objective.gradients(scores, new_schedule(share=share))
    totals = np.zeros(1, TOTALS)
    totals["gradient_unit"] = totals["hessian_unit"] = 1
    out = Derivatives(np.empty(2 * scores.n_padded, np.float32), np.zeros(scores.n_blocks, TOTALS), totals, False)
    if gradients.refresh:
        gradients.refresh()
    differentiate.bind(SERIAL, gradients.loss, scores.rows, new_schedule(), out, np.empty(1))()
    return out.grad_hess.reshape(-1, 2)[: len(raw)].astype(np.float64)


@contextlib.contextmanager
def sharing_work():
    """Fails unless a fit inside it hands some job to several threads, whatever this process has done before."""
    boards, per_thread = [], threads.per_thread

    def new_board(*arguments):
        boards.append(per_thread(*arguments))
        return boards[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "STARTING_WORK", 0)
        patch.setattr(threads, "per_thread", new_board)
        yield
    assert sum(board[0, team.JOBS_POSTED] for board in boards) > 0, "no job was shared among threads"


def interrupt_and_resume(model, fit):
    """Run `fit` twice, each time up to its first save. The second run must go on from the trees of the first."""
    sizes, offer = [], checkpoints.Checkpoint.offer

    def save_and_stop(checkpoint, snapshot):
        offer(checkpoint, snapshot)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints.Checkpoint, "offer", save_and_stop)
        for builder in GeneralBuilder, ForestKernel:
            patch.setattr(builder, "_batch_size", lambda *_: 2)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                fit()
            sizes.append(len(fasttree.load(model.checkpoint)))
    assert 0 < sizes[0] < sizes[1] < model.n_estimators
