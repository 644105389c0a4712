"""The release gate: whether a new version may take over from the live one.

Holding a version back keeps the live one, so a version is held only if the live one is better.
"""

import dataclasses
import functools
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nextpick.artifacts import Artifacts, StoreUnavailable
from nextpick.errors import UserError
from nextpick.ranking.model import Model
from nextpick.ranking.query import Query
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import page_out
from nextpick_trainer.data.people import is_ordinary
from nextpick_trainer.data.replay import Replay
from nextpick_trainer.data.requests import Requests
from nextpick_trainer.evaluation import protocols
from nextpick_trainer.evaluation.baselines import BASELINES, Baselines
from nextpick_trainer.evaluation.metrics import accuracy, estimate, lead
from nextpick_trainer.evaluation.questions import Answers, Lists, Question, Questions, Ranker
from nextpick_trainer.pipeline.fitting import Fitted, hold_out
from nextpick_trainer.pipeline.warm_start import load_model

COUNT = 10
LISTS = 2_000
LISTS_A_VISITOR = 20
# The checkpoint may have no index, so a large catalogue gets fewer lists.
SEARCHED_PRODUCTS = 50_000_000
# So many are asked for in any catalogue, and even when a time limit was used up before.
FEWEST_LISTS = 300
FEWEST_VISITORS = 10
# A live version that has learned newer events than the checkpoint may lead it by this share.
HEAD_START = 0.1
TIME_SHARE, MOST_SECONDS = 0.06, 10.0  # of a time limit, for asking
SECONDS_AN_ITEM = 4e-5  # to fill the catalogues of its replays
RIVALS = {
    "popularity": "the popularity baseline",
    "own_history": "the own-history baseline",
    "live": "the live version",
}


def gate_seconds(dataset: Dataset, time_limit: float) -> float:
    """How much of a time limit to set aside."""
    return min(TIME_SHARE * time_limit, MOST_SECONDS) + SECONDS_AN_ITEM * len(dataset.items)


class Verdict(NamedTuple):
    passed: bool
    reasons: list[str]
    evaluation: dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """Each row's figures on the same lists, as one mean for each visitor.

    The row `model` is the checkpoint. `refit` is the final model, which has learned the answers,
    so it can only show that the refit broke it.
    """

    lists: int
    visitors: int
    figures: dict[str, dict[str, np.ndarray]]
    is_fair: bool = False  # whether the checkpoint has learned none of the answers

    def shortfall(self, name: str, rival: str, allowance: float = 0.0) -> list[str]:
        """How `name` is significantly worse, if it is."""
        if self.visitors < FEWEST_VISITORS:
            return []
        ours, theirs = self.figures[name]["ndcg"], self.figures[rival]["ndcg"]
        if estimate(ours - (1 - allowance) * theirs, np.arange(self.visitors)).high >= 0:
            return []
        return [
            ("after its refit on the newest events it is " if name == "refit" else "")
            + f"significantly worse than {RIVALS[rival]}: NDCG@{COUNT} {ours.mean():.3f} against "
            f"{theirs.mean():.3f}, on {self.lists:,} lists of {self.visitors:,} visitors"
        ]

    def shortfalls(self, *rivals: str, allowance: float = 0.0) -> list[str]:
        """The checkpoint's, or else the final model's."""
        of_model, of_refit = (
            [fault for rival in rivals for fault in self.shortfall(name, rival, allowance)]
            for name in ("model", "refit")
        )
        return of_model or of_refit

    def verdict(self, passed: bool, reasons: list[str]) -> Verdict:
        if self.visitors < FEWEST_VISITORS:
            reasons = [f"too few held-out lists to compare it: {self.lists}", *reasons]
        is_refit_faulted = any(
            self.shortfall("refit", rival) for rival in RIVALS.keys() & self.figures
        )
        rows = {
            name: {figure: round(float(values.mean()), 5) for figure, values in figures.items()}
            for name, figures in self.figures.items()
            if name != "refit" or is_refit_faulted
        }
        evaluation = {"lists": self.lists, "visitors": self.visitors, "rows": rows}
        if self.is_fair and self.visitors:
            ours, theirs = (self.figures[name]["hit_rate"] for name in ("model", "popularity"))
            evaluation["lead"] = lead(ours, theirs, np.arange(self.visitors))
        return Verdict(passed, reasons, evaluation)


class ReleaseGate:
    def __init__(self, dataset: Dataset, fitted: Fitted, device: str, seed: int) -> None:
        self._dataset, self._fitted, log = dataset, fitted, dataset.log
        self._device, self._rng = device, np.random.default_rng(seed)
        self._wanted = protocols.wanted_events(log, dataset.rules.repeats)
        self._wanted &= is_ordinary(log)[log.visitor]

    def decide(self, artifacts: Artifacts, deadline: float) -> Verdict:
        """Judges on one set of lists. `deadline` is a `time.monotonic()` value."""
        try:
            version = artifacts.live()
            live = load_model(artifacts.fetch(version)) if version else None
        except StoreUnavailable:
            raise
        except UserError as damage:
            # A service that cannot load the live version serves what is popular.
            found = self._compare(self._newest(), self._wanted, {}, deadline)
            faults = found.shortfalls("popularity")
            return found.verdict(
                not faults, [*faults, f"not compared with the live version: {damage}"]
            )
        if live:
            return self._against(live, deadline)
        found = self._compare(self._newest(), self._wanted, {}, deadline)
        faults = found.shortfalls(*BASELINES)
        return found.verdict(True, [*faults, "the first sound model always goes live"])

    def _against(self, live: Model, deadline: float) -> Verdict:
        log, new, held_out = self._dataset.log, self._fitted.model, self._fitted.held_out
        # Event ids mean nothing in another store, or in one that was restored from a backup.
        same_ids = live.store_id == new.store_id and live.last_event <= new.last_event
        seen = log.arrival <= live.last_event if same_ids else log.time <= live.clock
        rival = {"live": (live, seen)}
        wanted = self._wanted & ~self._head_start(seen)[log.row]
        requests = self._after(held_out, wanted, seen)
        if live.target == new.target and self._are_enough(requests):
            found = self._compare(requests, wanted, rival, deadline)
            allowance = HEAD_START if seen[held_out].any() else 0.0
            faults, notes = found.shortfalls("live", allowance=allowance), []
        else:
            # No fair comparison can be had, so a baseline must show the version to be broken too.
            found = self._compare(self._newest(), self._wanted, rival, deadline)
            faults = found.shortfall("refit", "live") if found.shortfalls(*BASELINES) else []
            notes = [
                "only checked for being broken: too few events are new to both versions"
                if live.target == new.target
                else f"only checked for being broken: the live target is {live.target!r}"
            ]
        if behind := found.shortfalls(*BASELINES):
            notes = [*behind, *([] if faults else ["the live version is no better"]), *notes]
        reasons = faults + notes or [
            "not significantly worse than the baselines or the live version"
        ]
        return found.verdict(not faults, reasons)

    def _head_start(self, seen: np.ndarray) -> np.ndarray:
        """Marks the rows that the live version knows mostly from events that were held out.

        The checkpoint is bound to lose on those, though the final model has learned them too.
        """
        log, held_out = self._dataset.log, self._fitted.held_out
        met = log.is_first() & seen
        after, before = (
            np.bincount(log.row[met & part], minlength=log.row_count)
            for part in (held_out, ~held_out)
        )
        return after > before

    def _newest(self) -> Requests:
        """After a warm start few events may be held out. Older ones can show a broken model."""
        requests = self._after(self._fitted.held_out, self._wanted)
        if self._are_enough(requests):
            return requests
        return self._after(hold_out(self._dataset.log), self._wanted)

    def _after(
        self, held_out: np.ndarray, wanted: np.ndarray, seen: np.ndarray | None = None
    ) -> Requests:
        """The lists with no answer in `seen`: if enough, only those kept from the blend."""
        log, split = self._dataset.log, protocols.TrainTestSplit(~held_out, replayed=True)
        requests = protocols.requests_after(log, split, wanted, self._rng)
        if seen is not None:
            first, last = np.flatnonzero(seen & held_out).searchsorted(requests[:2])
            requests = requests.take(first == last)
        checks = requests.take(self._fitted.checks[log.visitor[requests.start]])
        return checks if self._are_enough(checks) else requests

    def _are_enough(self, requests: Requests) -> bool:
        return len(np.unique(self._dataset.log.visitor[requests.start])) >= FEWEST_VISITORS

    def _compare(
        self,
        requests: Requests,
        wanted: np.ndarray,
        rivals: dict[str, tuple[Model, np.ndarray]],
        deadline: float,
    ) -> Comparison:
        """Each rival comes with the events that it learned."""
        log, fitted = self._dataset.log, self._fitted
        most = min(LISTS, max(SEARCHED_PRODUCTS // log.row_count, FEWEST_LISTS))
        requests = protocols.sample_visitors(log, requests, most, LISTS_A_VISITOR, self._rng)
        questions = Questions(log, requests, wanted, self._dataset.rules.repeats)
        refit = {"refit": (self._refit(), ~fitted.held_out)} if fitted.is_refitted else {}
        others = refit | rivals
        # One model at a time is in memory. The first finds how many lists there is time for.
        until = (now := time.monotonic()) + (deadline - now) / (1 + len(others))
        answers = self._ask("model", fitted.checkpoint, ~fitted.held_out, questions, until)
        questions, found = dataclasses.replace(questions, requests=answers.requests), answers.lists
        for name, (model, learned) in others.items():
            found |= self._ask(name, model, learned, questions, math.inf).lists
        _, owner, counts = np.unique(answers.visitor, return_inverse=True, return_counts=True)
        figures = {
            name: {
                figure: np.bincount(owner, values) / counts
                for figure, values in accuracy(lists, answers.wanted).items()
            }
            for (name, count), lists in found.items()
            if count == COUNT
        }
        if figures:
            figures.setdefault("refit", figures["model"])
        return Comparison(len(owner), len(counts), figures, fitted.held_out[requests.start].all())

    def _refit(self) -> Model:
        """The final model with the checkpoint's trends, so that no replay counts them again."""
        model, checkpoint = self._fitted.model, self._fitted.checkpoint
        items = model.arrays.items._replace(heat=checkpoint.arrays.items.heat)
        arrays = model.arrays._replace(items=items)
        return dataclasses.replace(model, arrays=arrays, clock=checkpoint.clock)

    def _ask(
        self, name: str, model: Model, learned: np.ndarray, questions: Questions, deadline: float
    ) -> Answers:
        page_out()
        replay = Replay(self._dataset, model, learned, self._device)
        baselines = [Baselines(replay)] if name == "model" else []
        rankers: list[Ranker] = [functools.partial(_served, name, replay), *baselines]
        return questions.ask(rankers, deadline, self._rng, FEWEST_LISTS)


def _served(name: str, replay: Replay, question: Question) -> Lists:
    (rows,) = replay.recommend([Query(COUNT)], question.visitor_in(replay))
    return {(name, COUNT): rows}
