"""The network: tied item vectors, with attributes, behavior, pause and rating as inputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.ranking.steps import PAUSES
from nextpick_trainer.gru.config import GruConfig
from nextpick_trainer.gru.recurrence import run_gru
from nextpick_trainer.gru.windows import Batch
from nextpick_trainer.log import Log, Tokens

INITIAL_SPREAD = 0.02


def _table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) * INITIAL_SPREAD)


class AttributeVectors(nn.Module):
    """The sum of an owner's token vectors, over the root of their number."""

    starts: Tensor
    tokens: Tensor

    def __init__(self, tokens: Tokens, width: int) -> None:
        super().__init__()
        self.table = _table(tokens.matrix.shape[1], width)
        self.register_buffer("starts", torch.tensor(tokens.matrix.indptr).long(), persistent=False)
        self.register_buffer("tokens", torch.tensor(tokens.matrix.indices).long(), persistent=False)

    def forward(self, owners: Tensor) -> Tensor:
        if not len(self.table):
            return self.table.new_zeros(len(owners), self.table.shape[1])
        first = self.starts[owners]
        counts = self.starts[owners + 1] - first
        offsets = counts.cumsum(0) - counts
        at = (first - offsets).repeat_interleave(counts)
        tokens = self.tokens[at + torch.arange(len(at), device=at.device)]
        sums = functional.embedding_bag(tokens, self.table, offsets, mode="sum")
        return sums * counts.clamp(min=1).rsqrt()[:, None]


class NextItemModel(nn.Module):
    def __init__(self, log: Log, config: GruConfig, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.ids = _table(log.row_count, config.width)
        self.item_attributes = AttributeVectors(log.row_tokens, config.width)
        self.user_attributes = AttributeVectors(log.visitor_tokens, config.hidden)
        self.behaviors = _table(len(log.behaviors), config.width)
        self.pauses = _table(PAUSES, config.width)
        self.rating = _table(1, config.width)
        cell = nn.GRU if config.cell == "gru" else nn.LSTM
        self.cell = cell(config.width, config.hidden, batch_first=True)
        self.head = nn.Linear(config.hidden, config.width)
        self.shortcut = nn.Parameter(torch.full((config.width,), 0.5))

    def item_vectors(self, rows: Tensor) -> Tensor:
        """[rows] -> [rows, width]"""
        return self.ids.index_select(0, rows) + self.item_attributes(rows)

    def forward(self, batch: Batch, items: Tensor) -> Tensor:
        """The query before each event, and after the last: [windows, steps + 1, width].

        `items` are the vectors of `batch.row`: [windows, steps, width].
        """
        items = self._drop(functional.rms_norm(items, items.shape[-1:], eps=1e-6))
        context = functional.embedding(batch.behavior, self.behaviors)
        context = context + functional.embedding(batch.pause, self.pauses)
        inputs = items + context + batch.rating[..., None] * self.rating
        states = self._states(inputs, self.user_attributes(batch.visitor).tanh())
        return self.head(self._drop(states)) + functional.pad(items * self.shortcut, (0, 0, 1, 0))

    def _states(self, inputs: Tensor, start: Tensor) -> Tensor:
        if isinstance(self.cell, nn.GRU) and inputs.is_cpu:
            return run_gru(self.cell, inputs, start)
        memory = start[None] if isinstance(self.cell, nn.GRU) else (start[None], start[None])
        return torch.cat([start[:, None], self.cell(inputs, memory)[0]], 1)

    def _drop(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        # On a CPU, uniform noise is several times cheaper than torch's own dropout.
        return values * torch.rand_like(values).ge_(self.dropout).div_(1 - self.dropout)
