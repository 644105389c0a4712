"""The training peer: RecTools' SASRec, with early stopping. It needs an environment of its own.

python -m venv peer && peer/bin/pip install "rectools[torch]"
peer/bin/python benchmarks/sasrec.py TRAIN.csv TEST.csv

Both files have user_id, item_id and timestamp; TEST holds each user's last event.
"""

import argparse
import copy
import itertools
import logging
import time
import warnings

import numpy as np
import pandas as pd
import pytorch_lightning
from rectools.dataset import Dataset
from rectools.models import SASRecModel

COUNT = 10
PATIENCE = 5
VALIDATION_USERS = 5_000


def as_dataset(events: pd.DataFrame) -> Dataset:
    # The order of rows settles equal times, as it does for nextpick.
    when = pd.to_datetime(np.arange(len(events)), unit="s")
    return Dataset.construct(events[["user_id", "item_id"]].assign(weight=1.0, datetime=when))


def ndcg(model: SASRecModel, past: Dataset, wanted: pd.DataFrame) -> float:
    lists = model.recommend(wanted["user_id"], past, COUNT, True, on_unsupported_targets="ignore")
    hits = lists.merge(wanted, on=["user_id", "item_id"])
    return float((1 / np.log2(hits["rank"] + 1)).sum() / len(wanted))


def trainer() -> pytorch_lightning.Trainer:
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return pytorch_lightning.Trainer(**dict.fromkeys(quiet, False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    train, test = (pd.read_csv(path, dtype=str) for path in (options.train, options.test))
    train = train.iloc[train["timestamp"].astype(float).argsort(kind="stable")]
    last = train.groupby("user_id").tail(1)
    earlier, validation = as_dataset(train.drop(last.index)), last.sample(frac=1, random_state=0)

    pytorch_lightning.seed_everything(0)
    # RecTools' default sizes and full softmax take many times as long on a CPU.
    sizes = {"n_blocks": 1, "n_heads": 1, "n_factors": 64, "session_max_len": 20}
    loss = {"loss": "sampled_softmax", "n_negatives": 128}
    model = SASRecModel(**sizes, **loss, dropout_rate=0.2, get_trainer_func=trainer)
    seconds, best, best_epoch, weights = 0.0, -1.0, 0, None
    for epoch in itertools.count(1):
        began = time.process_time()
        model.fit_partial(earlier, min_epochs=1, max_epochs=1)
        seconds += time.process_time() - began
        gain = ndcg(model, earlier, validation[:VALIDATION_USERS])
        print(f"epoch {epoch}: {seconds:.0f} s of CPU, validation {gain:.4f}", flush=True)
        if gain > best:
            best, best_epoch, weights = gain, epoch, copy.deepcopy(model.torch_model.state_dict())
        if epoch == best_epoch + PATIENCE:
            break
    model.torch_model.load_state_dict(weights)
    print(f"NDCG@{COUNT} {ndcg(model, as_dataset(train), test):.4f}, from epoch {best_epoch}")


if __name__ == "__main__":
    main()
