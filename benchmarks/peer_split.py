"""What the peers `als.py` and `sasrec.py` share: their input, its validation split, and scoring.

Both files have user_id, item_id, behavior and timestamp. TEST holds one new target event a user.
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

COUNT = 10
VALIDATION_USERS = 5_000
USERS_AT_ONCE = 1_000


class Split(NamedTuple):
    """Users and items are numbered from 0, alike in all splits of a log."""

    known: pd.DataFrame  # in order of time
    wanted: pd.DataFrame
    target: str
    shape: tuple[int, int]

    def matrix(self, weights: dict[str, float]) -> sparse.csr_matrix:
        """[users, items]: the summed weights of the known events."""
        events = self.known[self.known["behavior"].isin(list(weights))]
        values = events["behavior"].map(weights).to_numpy(np.float32)
        return sparse.csr_matrix((values, (events["user_id"], events["item_id"])), self.shape)

    def validation(self) -> "Split":
        """Withholds each user's last known target event, and scores a sample of those."""
        last = self.known[self.known["behavior"] == self.target].groupby("user_id").tail(1)
        sample = last.sample(min(len(last), VALIDATION_USERS), random_state=0)
        return self._replace(known=self.known.drop(last.index), wanted=sample)

    def gains(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Each list's NDCG, by inner products. `users` has a vector for each wanted event.

        Only the items that a user has the target on are hidden. Ties count against the model.
        """
        hidden = self.matrix({self.target: 1})[self.wanted["user_id"].to_numpy()]
        wanted, ranks = self.wanted["item_id"].to_numpy(), []
        for first in range(0, len(users), USERS_AT_ONCE):
            some = slice(first, first + USERS_AT_ONCE)
            scores = users[some] @ items.T
            scores[hidden[some].nonzero()] = -np.inf
            own = np.take_along_axis(scores, wanted[some, None], 1)
            ranks.append(len(items) - np.count_nonzero(scores < own, axis=1))
        rank = np.concatenate(ranks)
        return (rank <= COUNT) / np.log2(1 + rank)


def describe(gains: np.ndarray) -> str:
    margin = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
    return f"NDCG@{COUNT} {gains.mean():.4f} ±{margin:.4f}, HR@{COUNT} {np.mean(gains > 0):.4f}"


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, epilog=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--target", default="purchase")
    return parser


def read_split(options: argparse.Namespace) -> Split:
    train, test = (pd.read_csv(path) for path in (options.train, options.test))
    events = pd.concat([train.sort_values("timestamp", kind="stable"), test], ignore_index=True)
    events["user_id"], users = pd.factorize(events["user_id"])
    events["item_id"], items = pd.factorize(events["item_id"])
    shape = len(users), len(items)
    return Split(events[: len(train)], events[len(train) :], options.target, shape)
