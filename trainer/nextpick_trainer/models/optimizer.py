"""The optimiser of both networks: a step costs what its batch holds, however many ids there are."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from nextpick.memory import keeping_freed_memory
from nextpick_trainer import distributed
from nextpick_trainer.data.disk import on_disk, page_out

# All rows are decayed and averaged once steps have touched this share of them.
SWEEP_SHARE = 0.25
EPSILON = 1e-8


class Optimizer:
    """AdamW for a network, row-wise updates for its table `ids`, and a running mean of both.

    `learner` takes the steps. `mean` is steadier and ranks better, so it is the result.
    A row keeps one second moment and no momentum: it moves at once as far as AdamW would move it
    over the following steps. `ids` has the settings of the first of `groups`, but for the time
    that a step counts as in its decays, `ids_time`.
    """

    def __init__(
        self, learner: nn.Module, groups: list[dict[str, Any]], ids_time: float = 1.0
    ) -> None:
        self.learner = learner
        self.mean = copy.deepcopy(learner).eval().requires_grad_(False)
        self._ids, self._mean_ids = learner.get_parameter("ids"), self.mean.get_parameter("ids")
        self._adam = torch.optim.AdamW(groups, fused=True)
        self._full_rates = [group["lr"] for group in groups]
        self._dense = [each for group in groups for each in group["params"]]
        self._squares = self._ids.new_zeros(len(self._ids))
        self._ids_time, self._time = ids_time, 0.0
        self._unswept_steps = self._unswept_rows = 0
        self._unswept_share = 1.0  # of the mean that the steps since the last sweep have left
        self.row_rates: Tensor | None = None  # [rows]: factors on the rate of `ids`
        self._put_away()

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Starts the learner from the mean. Their tables take memory only within this block."""
        self._mean_ids.data = self._mean_ids.clone()
        page_out()
        self._ids.data = torch.empty_like(self._mean_ids)
        self.learner.load_state_dict(self.mean.state_dict())
        try:
            with keeping_freed_memory():
                yield
        finally:
            self._put_away()

    def scale_rates(self, factor: float) -> None:
        for group, full in zip(self._adam.param_groups, self._full_rates, strict=True):
            group["lr"] = factor * full

    @torch.no_grad()
    def step(self, averaged_steps: float) -> None:
        """Applies the gradients of all processes. The mean covers about `averaged_steps`."""
        distributed.average_gradients(self._dense)
        self._adam.step()
        gradient = self._ids.grad
        if gradient is None:
            gradient = torch.zeros_like(self._ids, layout=torch.sparse_coo).sparse_resize_(
                self._ids.shape, 1, 1
            )
        self._time += self._ids_time
        self._step_rows(distributed.sum_of_rows(gradient))
        self.learner.zero_grad()
        self._unswept_steps += 1
        self._unswept_share *= 1 - 1 / max(averaged_steps, 1)
        if self._unswept_rows >= SWEEP_SHARE * len(self._ids):
            self.sweep()

    @torch.no_grad()
    def sweep(self) -> None:
        """Catches up on what concerns every row: the two decays, and the mean."""
        settings, time = self._adam.param_groups[0], self._unswept_steps * self._ids_time
        self._ids.mul_(max(1 - settings["lr"] * settings["weight_decay"], 0) ** time)
        self._squares.mul_(settings["betas"][1] ** time)
        for mean, latest in zip(self.mean.parameters(), self.learner.parameters(), strict=True):
            mean.lerp_(latest, 1 - self._unswept_share)
        self._unswept_steps, self._unswept_rows, self._unswept_share = 0, 0, 1.0

    def _put_away(self) -> None:
        self._ids.data = self._ids.new_empty(0)
        if self._mean_ids.is_cpu:
            self._mean_ids.data = torch.from_numpy(on_disk(self._mean_ids.numpy()))

    def _step_rows(self, gradient: Tensor) -> None:
        settings = self._adam.param_groups[0]
        beta = settings["betas"][1]
        rows: Tensor | slice = slice(None)
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            rows, gradient = gradient.indices()[0], gradient.values()
        squares = self._squares[rows] + (1 - beta) / gradient.shape[1] * gradient.norm(dim=1) ** 2
        self._squares[rows] = squares
        rates = settings["lr"] / ((squares / (1 - beta ** max(self._time, 1))).sqrt() + EPSILON)
        if self.row_rates is not None:
            rates *= self.row_rates[rows]
        change = gradient.mul_(-rates[:, None])
        if isinstance(rows, slice):
            self._ids.add_(change)
        else:
            self._ids.index_add_(0, rows, change)
        self._unswept_rows += len(change)
