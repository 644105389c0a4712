"""Turning stored events, items and users into a numbered log."""

import array
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nextpick.errors import UserError
from nextpick.ranking.catalog.tokens import Tokenizer
from nextpick.ranking.content.reader import ContentReader
from nextpick.records import CLOCK_TOLERANCE, EMPTY_MARKS, Attributes, Item, Rules
from nextpick_trainer.data.disk import on_disk, page_out
from nextpick_trainer.data.items import TEXT, ItemTable, places_of
from nextpick_trainer.data.log import Log, Tokens, grouped
from nextpick_trainer.data.products import find_junk, number_products

DEFAULT_TARGET = "purchase"
# The default target takes over from the live version's once so many visitors have given it.
FEWEST_BUYERS = 20
# Rarer behaviors than these share the last number.
MOST_BEHAVIORS = 8


class NegativeEvents(NamedTuple):
    """Returns and dislikes, by visitor. No model learns them, but a replay obeys them."""

    visitor: np.ndarray
    item: np.ndarray
    behavior: np.ndarray  # index into `Rules.negative`
    time: np.ndarray
    arrival: np.ndarray
    quantity: np.ndarray


@dataclass(frozen=True)
class Dataset:
    log: Log
    item: np.ndarray  # [events]: index into `items`
    quantity: np.ndarray  # [events]
    negative: NegativeEvents
    # Row r is represented by items[r], its most visited variant; the other variants follow.
    items: ItemTable
    row_of_item: np.ndarray
    row_attributes: Sequence[Attributes]  # with those that a variant inherits
    visitor_ids: pd.arrays.ArrowExtensionArray  # a user's or session's id
    is_user: np.ndarray
    visitor_attributes: list[Attributes]
    item_tokenizer: Tokenizer
    user_tokenizer: Tokenizer
    rules: Rules
    reader: ContentReader = field(
        default_factory=ContentReader.none
    )  # that gave the log its `row_content`


def choose_target(people: Mapping[str, int], wanted: str | None, usual: str | None) -> str:
    """`people` counts the visitors of each behavior, and `usual` is the live version's target."""
    if not people:
        raise UserError("there are no events to learn from; run `nextpick import --events FILE`")
    if wanted:
        target = wanted.strip().lower()
    elif usual and usual in people and people.get(DEFAULT_TARGET, 0) < FEWEST_BUYERS:
        target = usual
    else:
        target = next(iter(people)) if len(people) == 1 else DEFAULT_TARGET
    if target not in people:
        raise UserError(
            f"the log has no {target!r} events of interest; "
            f"choose --target from its behaviors: {', '.join(sorted(people))}"
        )
    return target


def build_dataset(
    events: pa.Table | pd.DataFrame,
    items: Sequence[Item] = (),
    users: Mapping[str, Attributes] | None = None,
    rules: Rules | None = None,
    target: str | None = None,
    usual_target: str | None = None,
    is_closed: bool = False,
) -> Dataset:
    """`events` has the events table's columns, in order of arrival; optional ones may be absent."""
    events, rules, users = pa.table(events), rules or Rules(), users or {}
    stored = items if isinstance(items, ItemTable) else ItemTable.of(items)
    stored = stored[np.flatnonzero(places_of(stored.ids, EMPTY_MARKS)[:-1] < 0)]
    owner, owner_ids, user_count = find_owners(events)
    item, item_ids = id_codes(events, "item_id")
    behavior, names = id_codes(events, "behavior")
    page_out()
    is_real = (owner >= 0) & (item >= 0) & (behavior >= 0)
    kept = is_real & (places_of(names, [*rules.negative, *rules.ignored]) < 0)[behavior]
    known_ids = [ids.filter(stored.listed) for ids in (stored.ids, stored.group_ids)]
    is_listed = places_of(item_ids, pa.concat_arrays(known_ids)) >= 0
    kept[kept] = ~find_junk(item[kept], owner[kept], is_listed, is_closed)[item[kept]]

    people = _people_by_behavior(owner[kept], behavior[kept], names.to_pylist())
    target = choose_target(people, target, usual_target)
    behaviors = (target, *(name for name in people if name != target))
    code_of_behavior = places_of(names, behaviors).clip(max=MOST_BEHAVIORS - 1).astype(np.int8)

    visited = pd.unique(item[kept])
    visits = np.bincount(item[kept])[visited]
    products = number_products(item_ids.take(visited), visits, stored)
    item = places_of(item_ids, products.items.ids)[item]

    owners = pd.unique(owner[kept])
    number = np.full(len(owner_ids), -1, np.int32)
    number[owners] = np.arange(len(owners))
    visitor, visitor_ids, is_user = number[owner], owner_ids.take(owners), owners < user_count
    described = np.array([*users.values(), {}], object)  # the place -1 is that of all others
    attributes = described[np.where(is_user, places_of(visitor_ids, users)[:-1], -1)].tolist()
    item_tokenizer = Tokenizer.fit(products.attributes)
    user_tokenizer = Tokenizer.fit(list(filter(None, attributes)))

    page_out()
    times = _credible(events["timestamp"].to_numpy().astype(np.float64, copy=False))
    has_ids = "id" in events.column_names
    arrival = events["id"].to_numpy() if has_ids else np.arange(len(events)) + 1
    quantity = _numbers(events, "quantity", 1)

    def by_visitor(which: np.ndarray) -> np.ndarray:
        by_time = np.flatnonzero(which)[times[which].argsort(kind="stable")]
        return by_time[grouped(visitor[by_time], len(owners))]

    kind = places_of(names, rules.negative)
    order = by_visitor(is_real & (kind >= 0)[behavior] & (visitor >= 0) & (item >= 0))
    kinds = kind[behavior[order]]
    negative = NegativeEvents(
        visitor[order], item[order], kinds, times[order], arrival[order], quantity[order]
    )
    order = by_visitor(kept)
    item = on_disk(item[order])
    log = Log(
        visitor=on_disk(visitor[order]),
        row=on_disk(products.row_of_item[item]),
        behavior=on_disk(code_of_behavior[behavior[order]]),
        time=on_disk(times[order]),
        rating=on_disk(_numbers(events, "rating", np.nan)[order]),
        order=on_disk(id_codes(events, "order_id")[0][order]),
        arrival=on_disk(arrival[order]),
        behaviors=behaviors[:MOST_BEHAVIORS],
        row_tokens=_tokens(item_tokenizer, products.attributes),
        visitor_tokens=_tokens(user_tokenizer, attributes),
    )
    return Dataset(
        log=log,
        item=item,
        quantity=on_disk(quantity[order]),
        negative=negative,
        items=products.items,
        row_of_item=products.row_of_item,
        row_attributes=products.attributes,
        visitor_ids=pd.arrays.ArrowExtensionArray(visitor_ids),
        is_user=is_user,
        visitor_attributes=attributes,
        item_tokenizer=item_tokenizer,
        user_tokenizer=user_tokenizer,
        rules=rules,
    )


def id_codes(events: pa.Table, name: str) -> tuple[np.ndarray, pa.Array]:
    """Each event's code, or -1 for none and for an empty mark, and the ids that they stand for."""
    if name not in events.column_names or events[name].null_count == len(events):
        return np.full(len(events), -1, np.int32), pa.array([], TEXT)
    coded = events[name].dictionary_encode().combine_chunks()
    codes, ids = (
        coded.indices.cast(pa.int32()).fill_null(-1).to_numpy(),
        coded.dictionary.cast(TEXT),
    )
    return np.where((places_of(ids, EMPTY_MARKS) >= 0)[codes], np.int32(-1), codes), ids


def find_owners(events: pa.Table) -> tuple[np.ndarray, pa.Array, int]:
    """Whose each event is: its user's, else its session's, else a guest order's, else -1.

    Returns the codes, their ids, and how many of those, the first, are users'.
    """
    owner, ids = id_codes(events, "user_id")
    user_count = len(ids)
    for name in "session_id", "order_id":
        codes, more = id_codes(events, name)
        if (unowned := (owner < 0) & (codes >= 0)).any():
            owner[unowned], ids = len(ids) + codes[unowned], pa.concat_arrays([ids, more])
    return owner, ids, user_count


def _people_by_behavior(
    owner: np.ndarray, behavior: np.ndarray, names: list[str]
) -> dict[str, int]:
    """The commonest comes first."""
    pairs = pd.unique(owner.astype(np.int64) * len(names) + behavior)
    counts = np.bincount(pairs % max(len(names), 1))
    return {names[at]: int(counts[at]) for at in np.argsort(-counts, kind="stable") if counts[at]}


def _credible(times: np.ndarray) -> np.ndarray:
    """An event that a wrong clock dated in the future is as new as the newest one before it."""
    is_ahead = times > time.time() + CLOCK_TOLERANCE
    if not is_ahead.any() or is_ahead.all():
        return times
    newest = np.maximum.accumulate(np.where(is_ahead, times.min(), times))
    return np.where(is_ahead, newest, times)


def _numbers(events: pa.Table, name: str, default: float) -> np.ndarray:
    if name not in events.column_names:
        return np.full(len(events), default, np.float32)
    return events[name].cast(pa.float32()).fill_null(default).to_numpy()


def _tokens(tokenizer: Tokenizer, owners: Sequence[Attributes]) -> Tokens:
    tokens, sizes = array.array("i"), np.zeros(len(owners) + 1, np.int32)
    for at, owner in enumerate(owners, 1):
        if owner:
            tokens.extend(own := tokenizer.encode(owner))
            sizes[at] = len(own)
    columns, starts = np.array(tokens, np.int32), sizes.cumsum(dtype=np.int32)
    shape = len(owners), len(tokenizer.tokens)
    matrix = sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), shape)
    attribute, names = pd.factorize(np.array([name for name, _ in tokenizer.tokens], object))
    return Tokens(matrix, attribute, tuple(names))
