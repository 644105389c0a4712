import numpy as np

from nextpick.records import Item
from nextpick_trainer.data import disk, items

ITEMS = [
    Item(
        "é🙂", False, True, "group", {"tags": ["a", "b"], "price": 1.5, "new": True}, b"\0\1", 7.0
    ),
    Item("plain"),
    Item("gone", available=False, attributes={"title": 'a "b"\n'}, vector=b"\2"),
]


def test_a_table_gives_back_the_items_that_it_was_given(monkeypatch):
    monkeypatch.setattr(items, "AT_ONCE", 2)
    monkeypatch.setattr(disk, "SMALLEST", 1)
    table = items.ItemTable.of(ITEMS)
    disk.page_out()
    assert list(table) == [table[at] for at in range(3)] == ITEMS
    assert list(table[1:]) == ITEMS[1:] and list(table[::2]) == ITEMS[::2]
    assert list(table[np.array([2, 0])]) == [ITEMS[2], ITEMS[0]]
    assert list(items.ItemTable.of([])) == []
