"""One split of a log into learned and withheld events, and the lists made for its test."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from nextpick.errors import UserError
from nextpick_trainer.data.log import Log
from nextpick_trainer.evaluation import metrics, protocols
from nextpick_trainer.models.mbccl.validation import RETURNS_MATTER

MOST_VISITORS = 20_000
SPLIT_SEED = 0  # every seed and every model is tested on the same events


class RunSettings(NamedTuple):
    """How each model of a study is trained."""

    device: torch.device
    seed: int
    seconds: float  # for each model


class Holdout:
    """The events that a study's models learn, and the visitors on whom they are tested."""

    def __init__(self, log: Log, protocol: str) -> None:
        random = np.random.default_rng(SPLIT_SEED)
        targets = protocols.wanted_events(log, repeats=False)
        split = protocols.PROTOCOLS[protocol](log, targets, random)
        requests = protocols.requests_after(log, split, targets, random)
        if len(requests.start) < 2:
            raise UserError(
                f"the log is too small for the paper's protocol ({protocol}): "
                "fewer than two visitors have a history long enough to test"
            )
        requests = protocols.sample_visitors(log, requests, MOST_VISITORS, 1, random)
        self.is_learned, self.learned = split.learned, log.select(split.learned)
        self.visitors = log.visitor[requests.start]
        self.wanted = protocols.find_wanted(log, requests, targets)
        self.list_metrics = metrics.ListMetrics(self.learned)

        # [learned events]: each visitor's last target and what follows it, for early stopping.
        known = protocols.wanted_events(self.learned, repeats=False)
        self.validation = ~protocols.leave_last_out(self.learned, known, random).learned
        returns = np.count_nonzero(known & ~self.learned.is_first())
        self.offers_visited = bool(returns > RETURNS_MATTER * np.count_nonzero(known))

    def describe(self) -> str:
        return (
            f"Learned from {len(self.learned):,} events; {len(self.visitors):,} visitors tested, "
            f"each against all {self.learned.row_count:,} products but those they have "
            + ("a target event on." if self.offers_visited else "visited.")
        )

    def history(self, at: int) -> slice:
        """The positions in `learned` of the events of the visitor of list `at`."""
        return slice(*self.learned.starts[self.visitors[at] :][:2])

    def banned(self, at: int) -> np.ndarray:
        """Rows they have bought; and those they visited, unless visits lead to purchases here."""
        own = self.history(at)
        return self.learned.row[own][(self.learned.behavior[own] == 0) | (not self.offers_visited)]

    def best(self, at: int, scores: np.ndarray, count: int) -> np.ndarray:
        """The allowed rows of the whole catalogue with the highest scores, padded to `count`."""
        scores, is_wanted = scores.astype(np.float64), np.zeros(len(scores), bool)
        scores[self.banned(at)], is_wanted[self.wanted.of(at)] = -np.inf, True
        rows = metrics.top_places(scores, is_wanted, count)
        return padded(rows[scores[rows] > -np.inf], count)

    def lists(self, score: Callable[[int], np.ndarray]) -> np.ndarray:
        """[lists, 20], from the scores of all rows for each list."""
        count = max(metrics.CUT_OFFS)
        return np.stack([self.best(at, score(at), count) for at in range(len(self.visitors))])

    def visited_first(self, at: int, scores: np.ndarray) -> np.ndarray:
        """The scores, with the visitor's own rows lifted above all others."""
        lifted = scores.astype(np.float64)
        lifted[self.learned.row[self.history(at)]] += np.ptp(lifted) + 1
        return lifted

    def sales(self) -> np.ndarray:
        log = self.learned
        return np.bincount(log.row[log.behavior == 0], minlength=log.row_count)

    def popular(self) -> np.ndarray:
        sales = self.sales()
        return self.lists(lambda _: sales)


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    return np.pad(rows, (0, count - len(rows)), constant_values=metrics.NOTHING)
