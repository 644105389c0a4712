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

EXPORT_CHUNK = 4096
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

    def fit(self, past: Log, future: Log, deadline: float) -> None:
        """Learns on `past`, and keeps the state that best predicts `future`'s target events."""
        self._load(past)
        self._initialise()
        self._time_export()
        validation = Validation(self.objective.has, future, self.random)
        best, stale, self.gains, validation_seconds = None, 0, [], 0.0
        for _ in tqdm(range(self.config.epochs), "MBCCL", unit="epoch", disable=None):
            finished = self._train(self.objective.batches(), deadline - validation_seconds)
            # An unfinished first epoch has no rival to be compared with.
            if len(validation.rows) and (finished or best is not None):
                started = time.monotonic()
                gain = validation.gain(*self._vectors(validation.visitors, self._rows))
                validation_seconds = time.monotonic() - started
                if gain > max(self.gains, default=-1):
                    best, stale = copy.deepcopy(self.model.state_dict()), 0
                else:
                    stale += 1
                    self._set_rate(self._rate / 2)
                self.gains.append(gain)
            if not finished or stale == self.config.patience:
                break
        if best is not None:
            self.model.load_state_dict(best)

    def refit(self, log: Log, deadline: float) -> None:
        """One gentler epoch on `log`: the events that are new, and as many of the others."""
        new = ~np.isin(log.arrival, self.objective.log.arrival)
        self._load(log)
        self._set_rate(min(self._rate, REFIT_RATE))
        replayed = self.random.random(len(log)) < new.sum() / max(len(log) - new.sum(), 1)
        self._train(self.objective.batches(new | replayed), deadline)

    def export(self) -> Embeddings:
        users, items = self._vectors(np.arange(self.graph.visitors), self._rows)
        importance = self.model.log_importance.detach().cpu()
        return Embeddings(users, items, (importance - importance.max()).exp().numpy())

    def _load(self, log: Log) -> None:
        config = self.config
        self.graph = Graph(log, config.attributes)
        self._rows = np.arange(self.graph.visitors, self.graph.owners)
        self.objective = Objective(config, log, self.graph, self.random)
        self.propagation = Propagation(self.graph, config.layers, config.dimensions, self.device)

    def _initialise(self) -> None:
        graph = self.graph
        # Torch's layers take no generator; the global one is put back as it was.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            self.model = Mbccl(self.config, *graph.tokens.shape, graph.behaviors).to(self.device)
        self.model.noise = torch.Generator(self.device).manual_seed(self.seed)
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
        self._full_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._set_rate(1)

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        for group, full in zip(self.optimizer.param_groups, self._full_rates, strict=True):
            group["lr"] = rate * full

    def _time_export(self) -> None:
        """Estimates an export's time from the same share of the visitors and of the rows."""
        step = self.graph.owners // EXPORT_CHUNK + 1
        started = time.monotonic()
        self._propagate()
        passed = time.monotonic()
        self._encode(np.arange(self.graph.visitors)[::step], self._rows[::step])
        self._export_seconds = passed - started + step * (time.monotonic() - passed)

    def _train(self, batches: list[np.ndarray], deadline: float) -> bool:
        """Whether all batches ran."""
        self.model.train()
        shared = math.ceil(len(batches) / self.config.propagations)
        for number, events in enumerate(batches):
            if time.monotonic() + self._export_seconds >= deadline:
                return False
            if number % shared == 0:
                self._propagate()
            with torch.autocast("cuda", torch.bfloat16, enabled=self.device.type == "cuda"):
                loss = self.objective.loss(self.model, self.propagation, events)
            if not loss.isfinite():
                raise UserError("MBCCL's loss became NaN; lower its learning_rate")
            loss.backward()
            if (number + 1) % shared == 0 or number + 1 == len(batches):
                self.model.layer_zero(self.graph).backward(self.propagation.backward())
            self.optimizer.step()
            self.optimizer.zero_grad()
        return True

    @torch.no_grad()
    def _propagate(self) -> None:
        self.propagation.forward(self.model.layer_zero(self.graph))

    def _vectors(self, visitors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._propagate()
        users, items = self._encode(visitors, rows)
        users[self.graph.starts[visitors] == self.graph.starts[visitors + 1]] = 0
        if not (np.isfinite(users).all() and np.isfinite(items).all()):
            raise UserError("MBCCL's embeddings became NaN; lower its learning_rate")
        return users, items

    @torch.no_grad()
    def _encode(self, visitors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def chunks(nodes: np.ndarray) -> list[np.ndarray]:
            return np.array_split(nodes, len(nodes) // EXPORT_CHUNK + 1)

        self.model.eval()
        users = torch.cat([self._users(nodes) for nodes in chunks(visitors)])
        items = torch.cat([self._items(nodes) for nodes in chunks(rows)])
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
        return model.preference(encoded, nodes, initial, final=False) + model.preference(
            encoded, nodes, final, final=True
        )
