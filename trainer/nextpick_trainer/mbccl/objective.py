"""Batches of a log's events, and MBCCL's joint loss on them (eq. 16-20)."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from nextpick_trainer.log import Log
from nextpick_trainer.mbccl import losses
from nextpick_trainer.mbccl.config import MbcclConfig
from nextpick_trainer.mbccl.graph import Graph, Windows
from nextpick_trainer.mbccl.model import Encoded, Mbccl
from nextpick_trainer.mbccl.propagation import Propagation

# A visitor's consecutive events go into a batch together, since they share most of their windows.
RUN = 4
# A batch touches every embedding in the optimizer, so their number must not grow with the log.
FEWEST_BATCHES, MOST_BATCHES = 16, 1024


class Objective:
    def __init__(
        self, config: MbcclConfig, log: Log, graph: Graph, random: np.random.Generator
    ) -> None:
        self.config, self.log, self.graph, self.random = config, log, graph, random
        self.weight = np.where(log.behavior == 0, 1, config.auxiliary_weight).astype(np.float32)
        self.has = sparse.csr_array(
            (np.ones(len(log), bool), (log.visitor, log.row)), (log.visitor_count, log.row_count)
        )
        # Negatives are drawn half evenly and half by popularity, which finds hard ones sooner.
        visits = np.bincount(log.row, minlength=log.row_count)
        self.chance = (visits + visits.mean() + 1e-9) / (2 * visits.sum() + 1e-9 * len(visits))
        seated = graph.seat[: graph.owners] >= 0
        paired = np.flatnonzero(seated[:, 0] & seated[:, 1:].any(1))
        sides = paired[paired < graph.visitors], paired[paired >= graph.visitors]
        contrasting = config.initial_weight > 0 or config.final_weight > 0
        self.sides = [side for side in sides if len(side) > 1 and contrasting]

    def batches(self, among: np.ndarray | None = None) -> list[np.ndarray]:
        """An epoch: the positions of events, shuffled by runs."""
        chosen = self.random.random(len(self.log)) < self.weight
        events = np.flatnonzero(chosen if among is None else chosen & among)
        run = (np.arange(len(events)) + self.random.integers(RUN)) // RUN
        events = events[np.argsort(self.random.random(len(events) + 1)[run], kind="stable")]
        count = np.clip(len(events) // self.config.batch_size, FEWEST_BATCHES, MOST_BATCHES)
        return [np.sort(batch) for batch in np.array_split(events, count) if len(batch)]

    def loss(self, model: Mbccl, propagation: Propagation, events: np.ndarray) -> Tensor:
        """Eq. 20."""
        config, graph = self.config, self.graph
        visitor = self.log.visitor[events]
        visitors, first, run = np.unique(visitor, return_index=True, return_inverse=True)
        positives = graph.visitors + self.log.row[events]
        negatives, log_weight = self._negatives(visitors)
        sides = [
            self.random.choice(side, min(len(side), config.contrast_size), replace=False)
            for side in self.sides
        ]
        contrasted = np.concatenate([visitors[:0], *sides])
        windows = []
        if config.temporal:
            ends = graph.starts[contrasted + 1]
            # An event is predicted from the interactions before it, never from itself.
            windows = [
                graph.windows(visitors, events[first], config.history, final=False),
                graph.windows(visitor, events, config.history, final=True),
                graph.windows(contrasted, ends, config.history, final=False),
                graph.windows(contrasted, ends, config.history, final=True),
            ]
        wanted = [visitors, positives, negatives, contrasted, *(w.neighbour for w in windows)]
        encoded = model.encode(graph, propagation, wanted)
        own, positive, negative = model.take(
            encoded.vectors, encoded.index[np.concatenate(wanted[:3])]
        ).split([len(nodes) for nodes in wanted[:3]])
        allowed = model.tensor(log_weight)

        def ranking(users: Tensor, positive: Tensor, log_weight: Tensor) -> Tensor:
            scores = (users * positive).sum(1), users @ negative.T
            return losses.bpr(*scores, log_weight, config.hardness).mean()

        if config.temporal:
            # The graph has seen the event and would leave the temporal module nothing to learn,
            # so each of the two ranks on its own.
            users = model.take(model.preference(encoded, visitors, windows[0], final=False), run)
            users = users + model.preference(encoded, visitor, windows[1], final=True)
            loss = ranking(users, positive, model.take(allowed, run))
            loss = loss + config.graph_share * ranking(own, model.take(positive, first), allowed)
        else:
            loss = ranking(model.take(own, run), positive, model.take(allowed, run))
        if sides:
            loss = loss + self._contrast(model, encoded, sides, windows[2:])
        return loss

    def _negatives(self, visitors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Nodes [negatives], and their `log_weight` [visitors, negatives] in `losses.bpr`."""
        drawn = self.random.choice(len(self.chance), self.config.negatives, p=self.chance)
        rows, times = np.unique(drawn, return_counts=True)
        log_weight = np.log(times / self.chance[rows]).astype(np.float32)
        has = self.has[visitors][:, rows].toarray()
        return self.graph.visitors + rows, np.where(has, np.float32(-1e4), log_weight)

    def _contrast(
        self, model: Mbccl, encoded: Encoded, sides: list[np.ndarray], windows: list[Windows]
    ) -> Tensor:
        """The weighted contrastive losses of visitors and of items."""
        config, nodes = self.config, np.concatenate(sides)
        seated = self.graph.seat[nodes] >= 0
        seats = encoded.seat_index[encoded.index[nodes]][seated]
        present, sizes = model.tensor(seated), [len(side) for side in sides]

        def views(temporal: Tensor) -> tuple[Tensor, ...]:
            """Eq. 16: [nodes, behaviors, 2d] of each side."""
            joined = torch.cat([model.take(encoded.enhanced, seats), temporal], 1)
            empty = joined.new_zeros(*seated.shape, joined.shape[1])
            return empty.index_put((present,), joined).split(sizes)

        if windows and config.pairing == "collaborative":
            initial = views(model.attend(encoded, nodes, windows[0], final=False)[0])
            final = views(model.attend(encoded, nodes, windows[1], final=True)[0])
        else:
            initial = final = views(model.take(encoded.by_behavior, seats))
        terms = []
        for early, late, has in zip(initial, final, present.split(sizes), strict=True):
            if config.pairing == "cml":
                pair = [losses.info_nce(late[:, 0], late[:, 1:].sum(1), config.temperature)] * 2
            elif config.pairing == "s-mbrec":
                pair = [losses.contrast_each(late, has, config.temperature)] * 2
            else:
                pair = [
                    losses.contrast_each(early, has, config.temperature),
                    losses.contrast_joined(late, model.project, config.temperature),
                ]
            terms.append(config.initial_weight * pair[0] + config.final_weight * pair[1])
        return torch.stack(terms).sum()
