import numpy as np
import pandas as pd
import pytest

from nextpick_trainer.data.dataset import build_dataset
from nextpick_trainer.models.carried import Earlier
from nextpick_trainer.models.neighbours import NeighboursConfig, find_neighbours

OLD = [(f"u{n}", item) for n in range(37) for item in ("hat", "scarf")]
OLD += [(user, item) for user in "vw" for item in ("gone", "boot", "sock")]


def counted(pairs, before=None):
    """Each item's cosine with each of its neighbours."""
    events = pd.DataFrame(pairs, columns=["user_id", "item_id"])
    dataset = build_dataset(events.assign(behavior="view", timestamp=events.index))
    log, names, earlier = dataset.log, dataset.items.ids.tolist(), None
    if before:
        table, old_names, seen = before
        rows = np.array([old_names.index(name) if name in old_names else -1 for name in names])
        earlier = Earlier(table, rows, np.array([pairs[at - 1] in seen for at in log.arrival]))
    table = find_neighbours(log, NeighboursConfig(), earlier)
    owners = np.repeat(names, np.diff(table.starts))
    links = zip(owners, np.take(names, table.rows), table.links[:, -1], strict=True)
    return {(item, other): cosine for item, other, cosine in links}, (table, names, pairs)


def test_rows_that_hardly_grew_keep_their_neighbours_in_a_new_numbering():
    old, before = counted(OLD)
    pairs = [pair for pair in OLD[::-1] if pair[1] != "gone"]
    pairs += [("x", "hat"), ("x", "sock")]
    (kept, _), (exact, _) = counted(pairs, before), counted(pairs)
    assert kept["hat", "scarf"] == old["hat", "scarf"] != exact["hat", "scarf"]
    assert kept["sock", "hat"] == pytest.approx(exact["sock", "hat"])
    assert [other for item, other in kept if item == "boot"] == ["sock"]


def test_a_newcomer_is_listed_by_what_led_up_to_it():
    kept, _ = counted([*OLD, ("u1", "novel"), ("u2", "novel")], counted(OLD)[1])
    assert ("scarf", "novel") in kept
