"""The vectors that a trained MBCCL gives to whole histories and to rows."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from nextpick.errors import UserError
from nextpick_trainer import distributed
from nextpick_trainer.data.disk import on_disk
from nextpick_trainer.models.mbccl.graph import Graph
from nextpick_trainer.models.mbccl.model import Mbccl
from nextpick_trainer.models.mbccl.propagation import Propagation

CHUNK = 4096


@dataclass(frozen=True)
class Embeddings:
    """MBCCL's result. A visitor's score for a row is the inner product."""

    visitors: np.ndarray  # those in the graph, ascending
    users: np.ndarray  # [visitors, d] float32; zeros for those without events
    items: np.ndarray  # [rows, d] float32
    behavior_weights: np.ndarray  # [behaviors]: w_b of eq. 4, the largest being 1


class Exporter:
    def __init__(self, model: Mbccl, graph: Graph, propagation: Propagation) -> None:
        self.model, self.graph, self.propagation = model, graph, propagation
        self._visitors = np.arange(graph.visitors)
        self._rows = np.arange(graph.visitors, graph.owners)

    def embeddings(self) -> Embeddings:
        importance = self.model.log_importance.cpu()
        weights = (importance - importance.max()).exp().numpy()
        users, items = self.vectors(self._visitors)
        # Under torchrun, a visitor's vector is zero in all processes but their own.
        return Embeddings(self._visitors, distributed.total(users), on_disk(items), weights)

    def vectors(self, visitors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of `visitors`, and of all rows."""
        self._propagate()
        users, items = self._encode(visitors, self._rows)
        users[self.graph.starts[visitors] == self.graph.starts[visitors + 1]] = 0
        if not (np.isfinite(users).all() and np.isfinite(items).all()):
            raise UserError("MBCCL's embeddings hold NaN; lower mbccl.learning_rate in the config")
        return users, items

    def estimate_seconds(self) -> float:
        """How long `embeddings` takes, from a sample of the visitors and rows."""
        step = self.graph.owners // CHUNK + 1
        sample = self._visitors[::step], self._rows[::step]
        propagating = timeit.timeit(self._propagate, number=1)
        # The first run also compiles, which `step` would multiply.
        encoding = min(timeit.repeat(lambda: self._encode(*sample), number=1, repeat=2))
        return propagating + step * encoding

    def _propagate(self) -> None:
        self.propagation.forward(self.model.ids, self.model.token_embeddings())

    @torch.no_grad()
    def _encode(self, visitors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def in_chunks(
            encode: Callable[[np.ndarray], torch.Tensor], nodes: np.ndarray
        ) -> np.ndarray:
            vectors = np.empty((len(nodes), self.model.config.dimensions), np.float32)
            for at in range(0, len(nodes), CHUNK):
                vectors[at : at + CHUNK] = encode(nodes[at : at + CHUNK]).cpu().numpy()
            return vectors

        items = in_chunks(self._from_graph, rows)
        if not self.model.config.temporal:
            return in_chunks(self._from_graph, visitors), items
        table = self.model.tensor(items)
        return in_chunks(lambda nodes: self._preferences(nodes, table), visitors), items

    def _from_graph(self, nodes: np.ndarray) -> torch.Tensor:
        encoded = self.model.encode(self.graph, self.propagation, [nodes])
        return self.model.take(encoded.vectors, encoded.position[nodes])

    def _preferences(self, nodes: np.ndarray, items: torch.Tensor) -> torch.Tensor:
        """Visitors attend to the rows' vectors, `items`, so those are not encoded again."""
        model, graph, ends = self.model, self.graph, self.graph.starts[nodes + 1]
        initial = graph.windows(nodes, ends, model.config.history, final=False)
        final = graph.windows(nodes, ends, model.config.history, final=True)
        encoded = model.encode(graph, self.propagation, [nodes])._replace(dropped=items)
        for rows in initial.neighbour, final.neighbour:
            # A sample of the rows, which is only timed, stands in for all.
            encoded.position[rows] = (rows - graph.visitors) % len(items)
        return model.preference(encoded, nodes, initial) + model.preference(encoded, nodes, final)
