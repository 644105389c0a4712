"""A training peer: `implicit`'s ALS, tuned on validation. It needs an environment of its own.

python -m venv als && als/bin/pip install implicit pandas
OPENBLAS_NUM_THREADS=1 als/bin/python benchmarks/als.py TRAIN.csv TEST.csv
"""

import functools
import json
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from peer_split import Split, arguments, describe, read_split

# The values of each setting, and the first one tried. `alpha` is a target event's confidence.
LADDERS = {
    "alpha": ((1, 3, 10, 30, 100, 300, 1000), 30),
    "regularization": ((0.01, 1, 10, 30, 100, 300, 1000), 30),
    "factors": ((32, 64, 128, 256, 512), 64),
}
# Another behavior's confidence, as a share of the target's.
WEIGHTS = (0.1, 0.3, 1, 3), 1


def measure(split: Split, setting: dict[str, float]) -> tuple[np.ndarray, float]:
    """The lists' gains, and the CPU seconds of the fit."""
    weights = {name: value for name, value in setting.items() if name not in LADDERS}
    matrix = split.matrix(weights | {split.target: 1})
    sizes = {name: setting[name] for name in LADDERS}
    began = time.process_time()
    model = AlternatingLeastSquares(**sizes, num_threads=1, random_state=0)
    model.fit(matrix, show_progress=False)
    seconds = time.process_time() - began
    return split.gains(model.user_factors[split.wanted["user_id"]], model.item_factors), seconds


def search(validation: Split) -> dict[str, float]:
    """Moves one setting at a time along its ladder, for as long as that helps."""
    others = sorted(set(validation.known["behavior"]) - {validation.target})
    ladders = dict.fromkeys(others, WEIGHTS) | LADDERS

    @functools.cache
    def gain(**setting: float) -> float:
        gains, seconds = measure(validation, setting)
        print(f"{setting}: {seconds:.1f} s of CPU, validation {gains.mean():.4f}", flush=True)
        return gains.mean()

    best = {name: first for name, (_, first) in ladders.items()}
    # The best confidence depends on the number of factors, so it is tuned again after that.
    for name in [*ladders, "alpha"]:
        values = ladders[name][0]
        at = values.index(best[name])
        for onward in values[at + 1 :], values[:at][::-1]:
            for value in onward:
                if gain(**best | {name: value}) <= gain(**best):
                    break
                best[name] = value
            if best[name] != values[at]:
                break
    return best


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--setting", type=json.loads, help="as a search printed it; skips that")
    options = parser.parse_args()
    split = read_split(options)
    setting = options.setting or search(split.validation())
    gains, seconds = measure(split, setting)
    print(f"{json.dumps(setting)}: {describe(gains)}, after {seconds:.1f} s of CPU")


if __name__ == "__main__":
    main()
