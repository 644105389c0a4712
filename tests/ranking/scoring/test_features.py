"""Each group of features, against its definition in plain numpy."""

import numpy as np
import pytest

from nextpick.ranking import pipeline
from nextpick.ranking.catalog.arrays import NO_TOKEN
from nextpick.ranking.catalog.trends import EVER, FIRST_SEEN, SCALE, TOTAL, TRENDS
from nextpick.ranking.query import Query
from nextpick.ranking.retrieval.candidates import PRODUCT
from nextpick.ranking.retrieval.retrieve import retrieve
from nextpick.ranking.scoring.features.funnel import HABITS
from nextpick.ranking.scoring.features.neighbours import LINKS, TARGET_LINKS
from nextpick.ranking.scoring.features.table import FEATURES, GROUPS
from nextpick.ranking.scoring.score import features
from nextpick.records import DAY, HOUR, Event

SPANS = {"last": 0.01, "recent": 1.5, "long": 10}


def log2(values):
    """The kernels' own: exact at powers of two, and straight between them."""
    fraction, exponent = np.frexp(values)
    return exponent + 2 * fraction - 2


def compressed(values, unit):
    return log2(1 + np.asarray(values) / unit)


def unit_length(vectors):
    return vectors / np.sqrt(np.square(vectors).sum(-1, keepdims=True) + 1e-9)


class Scene:
    def __init__(self, state, plan):
        self.state, self.plan, self.arrays = state, plan, state.catalog.arrays
        self.model, self.products = state.model.arrays, plan.candidates[PRODUCT]
        newest_first = plan.visitor.history[::-1]
        self.visited = self.arrays.leader[newest_first[:, 0].astype(int)]
        self.behavior, self.time = newest_first[:, 1], newest_first[:, 2]
        self.recent = self.visited[:24]
        self.spans = {s: 0.5 ** (np.arange(len(self.recent)) / half) for s, half in SPANS.items()}

    def history(self):
        own, back = self.visited == self.products[:, None], np.arange(len(self.time))
        age, pause = self.time[0] - self.time, -np.diff(self.time, prepend=self.time[0])
        weights = {"last": 0.5**back, "recent": 0.5 ** (back / 12), "count": back * 0 + 1}
        weights |= {n: 0.5 ** (age / h) for n, h in [("1h", HOUR), ("1d", DAY), ("7d", 7 * DAY)]}
        for slot in range(4):
            is_slot = self.behavior.clip(max=3) == slot
            weights |= {f"behavior{slot}_{d}d": is_slot * 0.5 ** (age / DAY / d) for d in (1, 30)}
        weights["dwell"] = pause * (pause < HOUR / 2) / 300
        weights["since_target"] = (0.5 ** np.cumsum(self.behavior == 0)).clip(1e-6)
        sums = {name: own @ weight for name, weight in weights.items()}
        sums["days"] = [len({*(age[each] // DAY)}) for each in own]
        sums["due"] = [self._due(age[each & (self.behavior == 0)]) for each in own]
        idle = [27 - log2(age[each][0] + 30) if each.any() else 0 for each in own]
        return {f"own_{n}": compressed(sum_, 0.1) for n, sum_ in sums.items()} | {
            "own_idle": idle,
            "own_newest": (own / (1 + back)).max(1),
            "own_oldest": (own / (1 + back[::-1])).max(1),
        }

    def _due(self, ages):
        apart = [*ages[:1]]
        for age in ages:
            apart += [age] * int(age - apart[-1] > DAY / 2)
        return (apart[0] + DAY) / np.diff(apart).mean() if len(apart) > 1 else 0

    def trending(self):
        now, heat, shares = self.state.trends.now, self.arrays.heat, {}
        variants = self.arrays.leader == self.products[:, None]
        for column, (name, (_, _, slower)) in enumerate(TRENDS.items()):
            people = variants @ heat[:, column] * now[SCALE, column]
            prior = 50 * shares[slower] if slower else 0.3
            shares[name] = (people + prior) / (now[TOTAL, column] * now[SCALE, column] + 50)
        age = (variants * (self.state.clock - heat[:, FIRST_SEEN]) * (heat[:, EVER] > 0)).max(1)
        columns = [EVER, list(TRENDS).index("targets_90d")]
        people, buyers = (variants @ heat[:, columns] * now[SCALE, columns]).T
        everyone, all_buyers = (now[TOTAL] * now[SCALE])[columns]
        lift = (buyers + 1.5) / (people * all_buyers / (everyone + 1) + 1.5)
        others = {"age": compressed(age, HOUR), "conversion": compressed(lift, 0.1)}
        return {n: compressed(s, 1e-9) for n, s in shares.items()} | others

    def attributes(self):
        weights, tokens = self.arrays.token_weights, self.arrays.tokens[: self.state.catalog.size]
        has = (tokens[:, :, None] == np.arange(len(weights))) & (tokens != NO_TOKEN)[:, :, None]
        vectors = unit_length(has.any(1) * np.sqrt(weights))
        cosines = vectors[self.products] @ vectors[self.recent].T
        bought = cosines @ (self.spans["long"] * (self.behavior[:24] == 0))
        alike = {f"alike_{span}": cosines @ w / w.sum() for span, w in self.spans.items()}
        return alike | {"alike_bought": bought / self.spans["long"].sum()}

    def content(self):
        weights, words = self.state.model.content.lexicon.word_weights, self.arrays.words
        has = np.zeros((self.state.catalog.size, NO_TOKEN + 1), bool)
        np.put_along_axis(has, words[: len(has)].astype(int), True, 1)
        vectors = {
            "words": unit_length(has[:, : len(weights)] * np.sqrt(weights)),
            "meaning": self.arrays.meaning / 127,
        }
        return {
            f"{kind}_{span}": each[self.products] @ each[self.recent].T @ w / w.sum()
            for kind, each in vectors.items()
            for span, w in self.spans.items()
        }

    def neighbours(self):
        def links(table, seeds):
            """[links, seeds, candidates]"""
            starts, rows, strengths = table
            dense = np.zeros((len(LINKS), len(starts), len(starts)))
            dense[:, np.repeat(np.arange(len(starts) - 1), np.diff(starts)), rows] = strengths.T
            return dict(zip(LINKS, dense[:, seeds][:, :, self.products], strict=True))

        sums = {
            f"{link}_{span}": w @ strengths
            for span, w in self.spans.items()
            for link, strengths in links(self.model.neighbours, self.recent).items()
        }
        targets = self.visited[self.behavior == 0][:12]
        for way, table in ("from", self.model.neighbours), ("among", self.model.target_neighbours):
            strengths = links(table, targets)
            assert strengths["cosine"].any()
            sums |= {f"{link}_{way}_targets": strengths[link].sum(0) for link in TARGET_LINKS}
        return {name: compressed(values, 0.004) for name, values in sums.items()}

    def gru(self):
        vectors = (self.model.codes.gru * self.model.codes.gru_steps)[self.products]
        logits, audience = vectors @ self.plan.vector, self.model.items.audience
        cosines = unit_length(vectors) @ unit_length(self.model.items.vectors[self.recent[:8]]).T
        lately = self.spans["recent"][:8]
        return {
            "gru": logits - np.logaddexp.reduce(logits),
            "gru_like_last": cosines[:, 0],
            "gru_like_recent": cosines @ lately / lately.sum(),
            "audience": compressed(audience[self.products], 1),
            "gru_doubt": np.logaddexp.reduce(logits) - logits.max(),
            "last_audience": compressed(audience[self.recent[0]], 1),
        }

    def mbccl(self):
        taste, row = self.model.taste, self.plan.visitor.taste_row
        vectors = self.model.codes.taste * self.model.codes.taste_steps
        weights = self.spans["long"] * taste.behavior_weights[self.behavior[:24].astype(int)]
        folded = weights @ vectors[self.recent]
        tastes = {"mbccl": taste.users[row] if row >= 0 else folded, "mbccl_folded": folded}
        scores = {name: vectors[self.products] @ each for name, each in tastes.items()}
        return {name: (s - s.mean()) / np.sqrt(s.var() + 1e-12) for name, s in scores.items()}

    def funnel(self):
        own = self.visited == self.products[:, None]
        has_done = own @ (self.behavior.clip(max=3)[:, None] == np.arange(4))
        chances = (has_done * self.model.items.conversions[self.products]).sum(1)
        habits = dict(zip(HABITS, self.model.items.habits[self.products].T, strict=True))
        return {"converts": compressed(chances, 0.01)} | habits

    def _own_funnel(self):
        events = list(zip(self.visited[::-1], self.behavior[::-1].clip(max=3), strict=True))
        firsts = list(dict.fromkeys(events))
        earlier = [
            {slot for product, slot in firsts[:at] if product == bought}
            for at, (bought, behavior) in enumerate(firsts)
            if behavior == 0
        ]
        returns = len(events) - len(set(self.visited))
        found = {"returning": log2((returns + 0.5) / (len(events) + 2))}
        for slot in range(4):
            products = sum(behavior == slot for _, behavior in firsts)
            converted = sum(slot in slots if slot else not slots for slots in earlier)
            found[f"visitor_behavior{slot}"] = compressed(products, 1)
            found[f"visitor_converts{slot}"] = log2((converted + 0.2) / (products + 2))
        return found

    def context(self):
        visit = np.argmax([*(-np.diff(self.time) > HOUR / 2), True]) + 1
        total = self.state.trends.now[TOTAL, EVER]
        shares = (self.arrays.heat[self.recent, EVER] + 1) / (total + 1)
        return {
            "events": compressed(len(self.time), 1),
            "days": compressed(len({*(self.time // DAY)}), 1),
            "visit_length": compressed(visit, 1),
            "away": compressed(max(self.state.clock - self.time[0], 0), HOUR / 2),
            "last_is_target": self.behavior[0] == 0,
            "mainstream": log2(shares * 1e9).mean(),
        } | self._own_funnel()


@pytest.mark.parametrize("group", GROUPS)
def test_features_are_what_their_definitions_say(state, histories, group):
    rebought = [Event(-n, "i3-M", "purchase", state.clock - n * 9 * DAY) for n in range(1, 4)]
    for user, name in ("u1", "u1"), ("u2", "u2"), ("u3", None):
        visitor = state.visitor(histories[user] + rebought, name, True)
        (plan,) = pipeline.make_plans(state, [(Query(repeats=True), visitor)])
        retrieve(state, [plan])
        table, expected = features(state, plan), getattr(Scene(state, plan), group)()
        assert sorted(expected) == sorted(GROUPS[group])
        for name, values in expected.items():
            found = table[FEATURES.index(name)]
            np.testing.assert_allclose(found, values, atol=2e-3, rtol=1e-4, err_msg=name)
