"""Which items a model learns, and the products that they make up."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nextpick.records import EMPTY_MARKS, Attributes, Item
from nextpick_trainer.data.items import ItemTable, places_of
from nextpick_trainer.data.people import visitor_limit


class Products(NamedTuple):
    # Row r is represented by items[r], its most visited variant; the other variants follow.
    items: ItemTable
    row_of_item: np.ndarray
    attributes: Sequence[Attributes]  # of each row


def find_junk(
    item: np.ndarray, visitor: np.ndarray, is_listed: np.ndarray, is_closed: bool
) -> np.ndarray:
    """Marks the ids that no catalogue lists and only one visitor has sent.

    In an open catalogue those are the long tail, unless their visitor is a crawler, or has met
    nothing that anyone else knows. `item` and `visitor` are the events' codes.
    """
    sender = np.zeros(len(is_listed), visitor.dtype)
    sender[item] = visitor
    is_known = is_listed.copy()
    is_known[item[sender[item] != visitor]] = True
    if is_closed:
        return ~is_known
    if not is_known.any():  # a first trial, with one visitor
        return is_known
    counts = np.bincount(visitor)
    is_shopper = np.zeros(len(counts), bool)
    is_shopper[visitor[is_known[item]]] = True
    return ~is_known & ~(is_shopper & (counts <= visitor_limit(counts)))[sender]


def number_products(visited: pa.Array, visits: np.ndarray, stored: ItemTable) -> Products:
    """Numbers the visited items, those on offer that have no event yet, and their parents."""
    if ((places := places_of(visited, stored.ids)[:-1]) < 0).any():
        met = (Item(name, listed=False) for name in visited.filter(places < 0).to_pylist())
        return number_products(visited, visits, ItemTable.of(itertools.chain(stored, met)))
    # A parent, whose id is its variants' `group_id`, is the same product as they are.
    is_grouped = pc.fill_null(pc.not_equal(stored.group_ids, ""), False).to_numpy(False)
    is_grouped &= places_of(stored.group_ids, EMPTY_MARKS)[:-1] < 0
    product_ids = pc.if_else(is_grouped, stored.group_ids, stored.ids)
    parent = np.arange(len(stored))
    parent[is_grouped] = places_of(product_ids.filter(is_grouped), stored.ids)[:-1]
    chosen = pd.unique(np.append(places, np.flatnonzero(stored.listed & stored.available)))
    chosen = pd.unique(np.append(chosen, parent[chosen]))
    chosen = chosen[chosen >= 0]
    # Rows go by first appearance: an order by popularity would tell ties about held-out events.
    row = product_ids.take(chosen).dictionary_encode().indices.to_numpy()
    by_visits = np.argsort(-np.pad(visits, (0, len(chosen) - len(visits))), kind="stable")
    leaders = by_visits[np.unique(row[by_visits], return_index=True)[1]]
    order = np.concatenate([leaders, by_visits[~np.isin(by_visits, leaders)]])
    attributes = _with_inherited(stored, chosen[leaders], parent)
    return Products(stored[chosen[order]], row[order], attributes)


def _with_inherited(
    stored: ItemTable, items: np.ndarray, parent: np.ndarray
) -> Sequence[Attributes]:
    """An item with a group of its own is no parent."""
    own, parents = stored.attributes[items], parent[items]
    inherits = (parents >= 0) & (parents != items) & (parent[parents] == parents)
    if not inherits.any():
        return own
    pairs = zip(stored.attributes[np.where(inherits, parents, items)], own, strict=True)
    return ItemTable.of(Item("", attributes=theirs | ours) for theirs, ours in pairs).attributes
