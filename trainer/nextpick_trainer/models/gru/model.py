"""The network: tied item vectors, with attributes, behavior, pause and rating as inputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.ranking.visitor.gru import PAUSES, SHORTEST_ITEM
from nextpick_trainer.data.log import Log, Tokens
from nextpick_trainer.models.content import ContentVectors
from nextpick_trainer.models.gru.config import GruConfig, Sizes
from nextpick_trainer.models.gru.recurrence import pooled, run_gru
from nextpick_trainer.models.gru.windows import Batch
from nextpick_trainer.models.layers import as_matrix, dropout, linear, shaped_like

INITIAL_SPREAD = 0.02
# All items' vectors have this length, so that a rare item competes with a popular one by its
# direction alone. Free lengths rank worse on sparse logs, and take twice the epochs.
ITEM_LENGTH = 1.5
# How often an item is shown without its id, so that attributes alone can stand for a new one.
AS_NEW = 0.03
AS_NEW_WITH_CONTENT = 0.15  # words and meaning can stand for it far better


def _table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width).mul_(INITIAL_SPREAD))


class AttributeVectors(nn.Module):
    """The sum of an owner's token vectors, over the root of their number."""

    starts: Tensor
    tokens: Tensor

    def __init__(self, tokens: Tokens, width: int) -> None:
        super().__init__()
        self.table = _table(tokens.matrix.shape[1], width)
        self.register_buffer("starts", torch.tensor(tokens.matrix.indptr), persistent=False)
        self.register_buffer("tokens", torch.tensor(tokens.matrix.indices), persistent=False)

    def forward(self, owners: Tensor) -> Tensor:
        if not len(self.table):
            return self.table.new_zeros(len(owners), self.table.shape[1])
        first = self.starts[owners].long()
        counts = self.starts[owners + 1] - first
        offsets = counts.cumsum(0) - counts
        at = (first - offsets).repeat_interleave(counts)
        tokens = self.tokens[at + torch.arange(len(at), device=at.device)]
        sums = functional.embedding_bag(tokens.long(), self.table, offsets, mode="sum")
        return sums * counts.clamp(min=1).rsqrt()[:, None]


class NextItemModel(nn.Module):
    known: Tensor  # [rows]: has events; the others are their attributes alone, as a posted item is

    def __init__(self, log: Log, config: GruConfig, sizes: Sizes) -> None:
        super().__init__()
        width, hidden, self.dropout = sizes.width, sizes.hidden, sizes.dropout
        self.precision = torch.float32  # of the products of matrices
        self.item_dropout = sizes.item_dropout
        self.ids = _table(log.row_count, width)
        self.register_buffer("known", torch.zeros(log.row_count, dtype=torch.bool))
        self.item_attributes = AttributeVectors(log.row_tokens, width)
        self.content = ContentVectors(log.row_content, width) if log.row_content else None
        self.user_attributes = AttributeVectors(log.visitor_tokens, hidden)
        self.behaviors = _table(len(log.behaviors), width)
        self.pauses = _table(PAUSES, width)
        self.rating = _table(1, width)
        self.cell = (nn.GRU if config.cell == "gru" else nn.LSTM)(width, hidden, batch_first=True)
        self.head = nn.Linear(hidden, width)
        self.inner = nn.Linear(hidden + width, 2 * width)
        self.outer = nn.Linear(2 * width, width, bias=False)
        self.outer.weight.data *= 0.1
        # Paths around the cell, for the last item and for two decayed sums of the items.
        self.shortcuts = nn.Parameter(torch.tensor([[0.5], [0.1], [0.1]]).repeat(1, width))

    def item_vectors(self, rows: Tensor) -> Tensor:
        """[rows] -> [rows, width]"""
        known = self.known[rows, None]
        if self.training and (self.content or len(self.item_attributes.table)):
            share = AS_NEW_WITH_CONTENT if self.content else AS_NEW
            known = known & (torch.rand(known.shape, device=rows.device) >= share)
        vectors = functional.embedding(rows, self.ids, sparse=True) * known
        if len(self.item_attributes.table):
            vectors = vectors + self.item_attributes(rows)
        if self.content:
            vectors = vectors + self.content(rows)
        lengths = torch.linalg.vector_norm(vectors, dim=1, keepdim=True).clamp(min=SHORTEST_ITEM)
        return self._drop(vectors * (ITEM_LENGTH / lengths), self.item_dropout)

    def forward(self, batch: Batch, items: Tensor) -> Tensor:
        """The query before each event, and after the last: [windows, steps + 1, width].

        `items` are the vectors of `batch.row`: [windows, steps, width].
        """
        items = self._drop(functional.rms_norm(items, items.shape[-1:], eps=1e-6), self.dropout)
        inputs = items + self._context(batch)
        start = self.user_attributes(batch.visitor).tanh()
        states = self._drop(self._states(inputs, start), self.dropout)
        last = functional.pad(items, (0, 0, 1, 0))
        joined = as_matrix(torch.cat([states, last], 2), self.precision)
        units = linear(joined, self.inner.weight, self.inner.bias).relu_()
        queries = linear(joined[:, : states.shape[2]], self.head.weight, self.head.bias)
        queries = shaped_like(queries + linear(units, self.outer.weight), last)
        return queries + pooled(last, self.shortcuts)

    def _context(self, batch: Batch) -> Tensor:
        """The sum of each event's behavior, pause and rating vectors, as one small product."""
        behavior = functional.one_hot(batch.behavior, len(self.behaviors))
        pause = functional.one_hot(batch.pause, PAUSES)
        marks = torch.cat([behavior, pause, batch.rating[..., None]], 2)
        return marks @ torch.cat([self.behaviors, self.pauses, self.rating])

    def _states(self, inputs: Tensor, start: Tensor) -> Tensor:
        if isinstance(self.cell, nn.GRU) and inputs.is_cpu:
            return run_gru(self.cell, inputs, start, self.precision)
        memory = start[None] if isinstance(self.cell, nn.GRU) else (start[None], start[None])
        return torch.cat([start[:, None], self.cell(inputs, memory)[0]], 1)

    def _drop(self, values: Tensor, share: float) -> Tensor:
        return dropout(values, share) if self.training else values
