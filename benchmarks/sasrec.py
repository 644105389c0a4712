"""A training peer: RecTools' SASRec, with early stopping. It needs an environment of its own.

python -m venv sasrec && sasrec/bin/pip install "rectools[torch]"
OMP_NUM_THREADS=1 sasrec/bin/python benchmarks/sasrec.py TRAIN.csv TEST.csv

SASRec knows no behaviors, so a user's events of all kinds are one sequence.
An interrupt (Ctrl-C) ends the training, and the best epoch so far is tested.
"""

import copy
import logging
import math
import signal
import time
import warnings

import numpy as np
import pandas as pd
import torch
from peer_split import Split, arguments, describe, read_split
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

# All three use Adam at 0.001 and batches of 128, which are RecTools' defaults.
SETTINGS = {
    # Kang and McAuley (2018), for sparse logs.
    "paper": {
        **{"n_blocks": 2, "n_heads": 1, "n_factors": 50, "session_max_len": 50},
        **{"dropout_rate": 0.5, "loss": "BCE", "n_negatives": 1},
    },
    # The setting of the Beauty result in Spotify Research's sequential-capacity-probes.
    "sampled-softmax": {
        **{"n_blocks": 1, "n_heads": 1, "n_factors": 64, "session_max_len": 50},
        **{"dropout_rate": 0.2, "loss": "sampled_softmax", "n_negatives": 256},
    },
    "default": {},
}
PATIENCE = 20
MOST_EPOCHS = 200
USERS_AT_ONCE = 256
QUIET = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"


def as_dataset(events: pd.DataFrame) -> Dataset:
    # The order of rows settles equal times, as it does for nextpick.
    when = pd.to_datetime(np.arange(len(events)), unit="s")
    return Dataset.construct(events[["user_id", "item_id"]].assign(weight=1.0, datetime=when))


@torch.no_grad()
def gains(model: SASRecModel, split: Split) -> np.ndarray:
    """`model.recommend` cannot hide the bought items and keep the viewed ones."""
    network, length = model.torch_model.eval(), model.session_max_len
    # An item that the model never met gets the number 0, which is the padding's.
    known = pd.Index(model.data_preparator.item_id_map.external_ids)
    number = known.get_indexer(np.arange(split.shape[1])).clip(0)
    events = split.known[number[split.known["item_id"]] > 0].groupby("user_id").tail(length)
    place = length - 1 - events.groupby("user_id").cumcount(ascending=False)
    histories = np.zeros((split.shape[0], length), np.int64)
    histories[events["user_id"], place] = number[events["item_id"]]
    items = network.item_model.get_all_embeddings()
    batches = torch.from_numpy(histories[split.wanted["user_id"]]).split(USERS_AT_ONCE)
    users = torch.cat([network.encode_sessions({"x": x}, items)[:, -1].clone() for x in batches])
    network.train()
    return split.gains(users.numpy(), items.numpy()[number] * (number > 0)[:, None])


class EarlyStopping(Callback):
    """Prints the curve, and keeps the best epoch's weights. Its own time is not counted."""

    def __init__(self, model: SASRecModel, validation: Split) -> None:
        self.model, self.validation, self.is_interrupted = model, validation, False
        self.best, self.best_epoch, self.best_seconds, self.weights = -1.0, 0, 0.0, {}
        self.epoch, self.seconds, self.since = 0, 0.0, 0.0
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "is_interrupted", True))

    def on_train_epoch_start(self, *_: object) -> None:
        self.since = time.process_time()

    def on_train_epoch_end(self, trainer: Trainer, _: object) -> None:
        self.epoch += 1
        self.seconds += time.process_time() - self.since
        gain = gains(self.model, self.validation).mean()
        print(f"epoch {self.epoch}: {self.seconds:.0f} s of CPU, validation {gain:.4f}", flush=True)
        if gain > self.best:
            self.best, self.best_epoch, self.best_seconds = gain, self.epoch, self.seconds
            self.weights = copy.deepcopy(self.model.torch_model.state_dict())
        trainer.should_stop = self.has_converged() or self.is_interrupted

    def has_converged(self) -> bool:
        return self.epoch >= self.best_epoch + PATIENCE


class StepTimes(Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *_: object) -> None:
        self.ends.append(time.process_time())


def fit(model: SASRecModel, events: pd.DataFrame, callback: Callback) -> None:
    # RecTools copies the trainer that it is given, so the callback joins the copy.
    model.fit_partial(as_dataset(events), min_epochs=0, max_epochs=0)
    model.fit_trainer.callbacks.append(callback)
    model.fit_partial(as_dataset(events), min_epochs=0, max_epochs=MOST_EPOCHS)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--setting", choices=SETTINGS, default="paper")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--steps", type=int, help="only time so many steps, after a first one")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    split = read_split(options)
    validation = split.validation()
    seed_everything(0)
    torch.set_flush_denormal(True)  # as nextpick does: tiny numbers slow a CPU down

    most_steps = options.steps + 1 if options.steps else -1
    model = SASRecModel(
        **SETTINGS[options.setting],
        batch_size=options.batch_size,
        get_trainer_func=lambda: Trainer(max_steps=most_steps, **dict.fromkeys(QUIET, False)),
    )
    if options.steps:
        fit(model, validation.known, times := StepTimes())
        step, steps = np.diff(times.ends).mean(), math.ceil(split.shape[0] / options.batch_size)
        print(f"a step takes {step:.2f} s of CPU, so an epoch about {step * steps:.0f} s")
        return
    fit(model, validation.known, run := EarlyStopping(model, validation))
    model.torch_model.load_state_dict(run.weights)
    print(
        f"{describe(gains(model, split))}, from epoch {run.best_epoch}, "
        f"after {run.best_seconds:.0f} s of CPU; {'' if run.has_converged() else 'not '}converged"
    )


if __name__ == "__main__":
    main()
