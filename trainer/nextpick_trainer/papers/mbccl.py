"""MBCCL's experiments: leave-last-out, ranked over the whole catalogue."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.log import Log
from nextpick_trainer.data.unordered import is_unordered, leave_one_out
from nextpick_trainer.evaluation import metrics
from nextpick_trainer.evaluation.tables import FIGURE_NAMES, Table
from nextpick_trainer.models.mbccl.config import MbcclConfig
from nextpick_trainer.models.mbccl.trainer import MbcclTrainer
from nextpick_trainer.papers import variants
from nextpick_trainer.papers.holdout import SPLIT_SEED, Holdout, RunSettings
from nextpick_trainer.papers.variants import Variant
from nextpick_trainer.papers.weights import LearnedWeights, learned_weights

COLUMNS = {
    f"{FIGURE_NAMES[name]}@{count}": (name, count)
    for count in metrics.CUT_OFFS
    for name in ("hit_rate", "ndcg")
}
# A vector cannot list what its visitor has seen, but the served blend is told.
VISITED_FIRST = "NDCG@10, visited first"
SEEDS = 5
SPARSITY_GROUPS = 5
FIT_SHARE = 0.8

logger = logging.getLogger(__name__)


class Result(NamedTuple):
    figures: dict[str, np.ndarray]  # by column: [lists]
    weights: LearnedWeights
    epochs: str  # the best on validation, of those compared


def validation_split(dataset: Dataset, holdout: Holdout) -> tuple[Log, Log]:
    """The learned events, as a past and a future for early stopping."""
    log, random = holdout.learned, np.random.default_rng(SPLIT_SEED)
    withheld = holdout.validation
    # Under random times, a cut at the last target would drop events that the test has.
    if is_unordered(log, random):
        kept = holdout.is_learned
        known = replace(dataset, log=log, item=dataset.item[kept], quantity=dataset.quantity[kept])
        known, withheld = leave_one_out(known, log.visitor_count, random)
        log = known.log
    return log.select(~withheld), log.select(withheld)


class MbcclStudy:
    def __init__(self, dataset: Dataset, config: MbcclConfig, runs: RunSettings) -> None:
        self.holdout, self.config, self.runs = Holdout(dataset.log, "last"), config, runs
        self.past, self.future = validation_split(dataset, self.holdout)
        self.full = Variant(variants.FULL, config)
        self._results: dict[tuple, Result] = {}

    def tables(self, studies: Sequence[str], seeds: int) -> Iterator[Table]:
        """Each table as soon as it is measured. A study that the log cannot have is left out."""
        for study in studies:
            if study == "main":
                yield self._main(seeds)
            elif study == "sparsity":
                yield self._sparsity()
            elif rivals := list(variants.STUDIES[study](self.config, self.holdout.learned)):
                yield self._comparison(study, rivals)

    def result(self, variant: Variant, repeat: int = 0) -> Result:
        key = variant.config, variant.view, repeat
        if key not in self._results:
            self._results[key] = self._train(variant, self.runs.seed + repeat)
        return self._results[key]

    def _train(self, variant: Variant, seed: int) -> Result:
        holdout, began, seconds = self.holdout, time.monotonic(), self.runs.seconds
        cpu = time.process_time()
        trainer = MbcclTrainer(variant.config, self.runs.device, seed)
        trainer.fit(variant.view(self.past), self.future, began + FIT_SHARE * seconds)
        trainer.refit(variant.view(holdout.learned), began + seconds)
        found = trainer.export()
        logger.info("%s: trained in %.0f s of CPU", variant.name, time.process_time() - cpu)
        figures = self._score(lambda at: found.items @ found.users[holdout.visitors[at]])
        gains = trainer.gains
        epochs = f"{np.argmax(gains) + 1} of {len(gains)}" if gains else "1"
        return Result(figures, learned_weights(trainer, found), epochs)

    def _score(self, score: Callable[[int], np.ndarray]) -> dict[str, np.ndarray]:
        holdout, lists = self.holdout, self.holdout.lists(score)
        figures = {
            column: metrics.accuracy(lists[:, :count], holdout.wanted)[name]
            for column, (name, count) in COLUMNS.items()
        }
        if holdout.offers_visited:
            lists = holdout.lists(lambda at: holdout.visited_first(at, score(at)))
            figures[VISITED_FIRST] = metrics.accuracy(lists[:, :10], holdout.wanted)["ndcg"]
        return figures

    def _main(self, seeds: int) -> Table:
        sales = self.holdout.sales()
        popular = self._score(lambda _: sales)
        rows = [["Popularity", *(f"{each.mean():.4f}" for each in popular.values()), ""]]
        for variant in (variants.lightgcn(self.config), self.full):
            results = [self.result(variant, repeat) for repeat in range(seeds)]
            means = np.array([[each.figures[c].mean() for each in results] for c in popular])
            cells = (
                f"{each.mean():.4f}" + (f" ±{each.std(ddof=1):.4f}" if seeds > 1 else "")
                for each in means
            )
            rows.append([variant.name, *cells, ", ".join(each.epochs for each in results)])
        title = f"Main: the mean of {seeds} seeds, ± their standard deviation"
        return Table(title if seeds > 1 else "Main: one seed", ["", *popular, "Best epoch"], rows)

    def _comparison(self, study: str, rivals: list[Variant]) -> Table:
        full, rows = self.result(self.full).figures, []
        for variant in (self.full, *rivals):
            figures, _, epochs = self.result(variant)
            gap = metrics.estimate(figures["NDCG@10"] - full["NDCG@10"], self.holdout.visitors)
            change = "" if figures is full else f"{gap.value:+.4f} ±{gap.high - gap.value:.4f}"
            cells = (f"{each.mean():.4f}" for each in figures.values())
            rows.append([variant.name, *cells, epochs, change])
        title = f"{study.capitalize()}: one seed, ± half a 95% interval over visitors"
        return Table(title, ["", *full, "Best epoch", "NDCG@10 - MBCCL"], rows)

    def _sparsity(self) -> Table:
        log = self.holdout.learned
        targets = np.bincount(log.visitor[log.behavior == 0], minlength=log.visitor_count)
        counts = targets[self.holdout.visitors]
        edges = np.quantile(counts, np.arange(1, SPARSITY_GROUPS) / SPARSITY_GROUPS)
        group = np.searchsorted(edges, counts)
        groups = [group == number for number in np.unique(group)]
        modules = variants.modules(self.config, log)
        uncontrasted = [variant for variant in modules if variant.name == variants.NO_CONTRAST]
        rows = [["Visitors", *(str(np.count_nonzero(members)) for members in groups)]]
        for variant in (variants.lightgcn(self.config), self.full, *uncontrasted):
            hits = self.result(variant).figures["HR@20"]
            rows.append([variant.name, *(f"{hits[members].mean():.3f}" for members in groups)])
        header = [f"{counts[members].min()} to {counts[members].max()}" for members in groups]
        return Table("Sparsity: HR@20 by a visitor's target events, one seed", ["", *header], rows)
