"""Training MBCCL against a deadline, and exporting its embeddings."""

import copy
import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from nextpick.errors import UserError
from nextpick_trainer.log import Log
from nextpick_trainer.mbccl.config import MbcclConfig
from nextpick_trainer.mbccl.graph import Graph
from nextpick_trainer.mbccl.model import Mbccl
from nextpick_trainer.mbccl.objective import Objective
from nextpick_trainer.mbccl.propagation import Propagation
from nextpick_trainer.mbccl.validation import Validation

EXPORT_CHUNK = 8192
REFIT_RATE = 0.3


@dataclass(frozen=True)
class Embeddings:
    """A visitor's score for a row is the inner product."""

    users: np.ndarray  # [visitors, d] float32; zeros for those without events
    items: np.ndarray  # [rows, d] float32
    behavior_weights: np.ndarray  # [behaviors]: w_b of eq. 4, the largest being 1


class MbcclTrainer:
    def __init__(self, config: MbcclConfig, device: torch.device, seed: int) -> None:
        self.config, self.device, self.seed = config, device, seed
        self.random = np.random.default_rng(seed)
        self.gains: list[float] = []  # on validation, after each epoch
        self._event_seconds = 0.0
        self._pass_seconds = 0.0

    def fit(self, past: Log, future: Log, deadline: float) -> None:
        """Learns on `past`, and keeps the state that best predicts `future`'s target events."""
        self._load(past)
        self._initialise()
        validation = Validation(self.objective.has, future, self.random)
        best, stale, self.gains = None, 0, []
        for _ in tqdm(range(self.config.epochs), "MBCCL", unit="epoch", disable=None):
            # The first epoch has no rival, so an unfinished one needs no time for validation.
            finished = self._train(self.objective.batches(), deadline, 1 + (best is not None))
            if len(validation.rows) and (finished or best is not None):
                gain = validation.gain(*self._vectors(validation.visitors))
                if gain > max(self.gains, default=-1):
                    best, stale = copy.deepcopy(self.model.state_dict()), 0
                else:
                    stale += 1
                    self._scale_rates(0.5)
                self.gains.append(gain)
            if not finished or stale == self.config.patience:
                break
        if best is not None:
            self.model.load_state_dict(best)

    def refit(self, log: Log, deadline: float) -> None:
        """One gentler epoch on `log`: the events that are new, and as many of the others."""
        new = ~np.isin(log.arrival, self.objective.log.arrival)
        self._load(log)
        self._start_optimizer(REFIT_RATE)
        replayed = self.random.random(len(log)) < new.sum() / max(len(log) - new.sum(), 1)
        self._train(self.objective.batches(new | replayed), deadline, exports=1)

    def export(self) -> Embeddings:
        users, items = self._vectors(np.arange(self.graph.visitors))
        importance = self.model.log_importance.detach().cpu()
        return Embeddings(users, items, (importance - importance.max()).exp().numpy())

    def _load(self, log: Log) -> None:
        config = self.config
        self.graph = Graph(log, config.attributes)
        self.objective = Objective(config, log, self.graph, self.random)
        self.propagation = Propagation(self.graph, config.layers, config.dimensions, self.device)

    def _initialise(self) -> None:
        graph = self.graph
        # Torch's layers take no generator; the global one is put back as it was.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            self.model = Mbccl(self.config, *graph.tokens.shape, graph.behaviors).to(self.device)
        self.model.noise = torch.Generator(self.device).manual_seed(self.seed)
        self._start_optimizer(1)

    def _start_optimizer(self, rate: float) -> None:
        config, model = self.config, self.model
        tables = [model.ids, model.token_weight]
        fast = [*tables, model.log_importance]
        network = [each for each in model.parameters() if all(each is not one for one in fast)]
        groups = [
            {"params": tables, "weight_decay": config.weight_decay},
            {"params": [model.log_importance]},
            {"params": network, "lr": config.network_learning_rate},
        ]
        self.optimizer = torch.optim.AdamW(groups, config.learning_rate, weight_decay=0, fused=True)
        self._scale_rates(rate)

    def _scale_rates(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] *= factor

    def _train(self, batches: list[np.ndarray], deadline: float, exports: int) -> bool:
        """Whether all batches ran, with time left for so many exports."""
        self.model.train()
        shared = math.ceil(len(batches) / self.config.propagations)
        for number, events in enumerate(batches):
            if time.monotonic() + exports * self._export_seconds() >= deadline:
                return False
            if number % shared == 0:
                self._propagate()
            started = time.monotonic()
            with torch.autocast("cuda", torch.bfloat16, enabled=self.device.type == "cuda"):
                loss = self.objective.loss(self.model, self.propagation, events)
            if not loss.isfinite():
                raise UserError("MBCCL's loss became NaN; lower its learning_rate")
            loss.backward()
            self._event_seconds += 0.2 * (
                (time.monotonic() - started) / len(events) - self._event_seconds
            )
            if (number + 1) % shared == 0 or number + 1 == len(batches):
                self.model.layer_zero(self.graph).backward(self.propagation.backward())
            self.optimizer.step()
            self.optimizer.zero_grad()
        return True

    @torch.no_grad()
    def _propagate(self) -> None:
        started = time.monotonic()
        self.propagation.forward(self.model.layer_zero(self.graph))
        self._pass_seconds = time.monotonic() - started

    def _export_seconds(self) -> float:
        """An estimate: a node's export costs under a third of training on an event."""
        return self._pass_seconds + self._event_seconds * self.graph.owners / 3

    @torch.no_grad()
    def _vectors(self, visitors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The vectors of `visitors`, and of all rows."""
        self.model.eval()
        self._propagate()
        graph, rows = self.graph, np.arange(self.graph.visitors, self.graph.owners)
        users, items = (
            torch.cat(
                [encode(part) for part in np.array_split(nodes, len(nodes) // EXPORT_CHUNK + 1)]
            )
            for encode, nodes in ((self._users, visitors), (self._items, rows))
        )
        users[self.model.tensor(graph.starts[visitors] == graph.starts[visitors + 1])] = 0
        if not (users.isfinite().all() and items.isfinite().all()):
            raise UserError("MBCCL's embeddings became NaN; lower its learning_rate")
        return users.cpu().numpy(), items.cpu().numpy()

    def _items(self, nodes: np.ndarray) -> torch.Tensor:
        encoded = self.model.encode(self.graph, self.propagation, [nodes])
        return self.model.take(encoded.vectors, encoded.index[nodes])

    def _users(self, nodes: np.ndarray) -> torch.Tensor:
        if not self.config.temporal:
            return self._items(nodes)
        model, graph, ends = self.model, self.graph, self.graph.starts[nodes + 1]
        initial = graph.windows(nodes, ends, self.config.history, final=False)
        final = graph.windows(nodes, ends, self.config.history, final=True)
        encoded = model.encode(graph, self.propagation, [nodes, initial.neighbour, final.neighbour])
        return (
            self.config.graph_share * model.take(encoded.vectors, encoded.index[nodes])
            + model.preference(encoded, nodes, initial, final=False)
            + model.preference(encoded, nodes, final, final=True)
        )
