"""Filters: the tests that a condition may hold, and the items that pass them."""

import functools
import math
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nextpick.ranking.catalog import dates
from nextpick.ranking.catalog.column import KINDS, Column, elements_of
from nextpick.ranking.kernels.bits import only_those
from nextpick.ranking.query import Filter, InvalidQuery
from nextpick.records import DAY

COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
RELATIVE = ["as_viewed", *(f"{test}_viewed" for test in COMPARISONS)]
TESTS = ["not", "all", "exists", *COMPARISONS, "within_days", *RELATIVE]
JOINS = {"$or": operator.or_, "$and": operator.and_}
ITEM_ID = "$item_id"
CACHED_BYTES = 1 << 24
# A condition's mask is kept only if its key is this small.
CACHED_OPERANDS, CACHED_TEXT = 32, 1_024

# The number of the last of `item_ids`. It is empty if that is unknown, and None if there is none.
Viewed = np.ndarray | None


class Filters:
    """Works out filters. It keeps recent masks, so it must `forget` when a value changes."""

    def __init__(
        self,
        column: Callable[[str], Column],
        numbers: Callable[[Sequence[str]], np.ndarray],
        capacity: int,
    ) -> None:
        self._column, self._numbers = column, numbers
        self._everything = ~np.zeros(capacity // 64, np.uint64)
        entries = CACHED_BYTES * 8 // max(capacity, 1 << 15)
        self._match = functools.partial(_match, column)
        self._cached = functools.lru_cache(entries, typed=True)(self._match)

    def forget(self) -> None:
        self._cached.cache_clear()

    def narrow(self, bits: np.ndarray, conditions: Filter, viewed: Viewed = None) -> np.ndarray:
        """Those of `bits` for which every condition holds."""
        return functools.reduce(operator.and_, self.masks(conditions, viewed), bits)

    def masks(self, conditions: Filter, viewed: Viewed = None) -> list[np.ndarray]:
        masks = []
        for name, condition in conditions.items():
            if name in JOINS:
                if not condition:
                    raise InvalidQuery(f"{name} needs at least one filter")
                parts = [self.narrow(self._everything, each, viewed) for each in condition]
                masks.append(functools.reduce(JOINS[name], parts))
                continue
            tests = condition if isinstance(condition, dict) else {None: condition}
            if not tests:
                raise InvalidQuery(f"the filter on {name!r} is empty")
            for test, operand in tests.items():
                if name == ITEM_ID:
                    masks.append(self._by_id(test, operand))
                else:
                    masks += self._by_attribute(name, test, operand, viewed)
        return masks

    def _by_id(self, test: str | None, operand: Any) -> np.ndarray:
        ids = operand if isinstance(operand, list) else [operand]
        if test not in (None, "not") or not {*map(type, ids)} <= {str, int}:
            raise InvalidQuery(f"the filter on {ITEM_ID} takes ids, or `not` with ids")
        named = only_those(self._everything, self._numbers(list(map(str, ids))))
        return ~named if test else named

    def _by_attribute(
        self, name: str, test: str | None, operand: Any, viewed: Viewed
    ) -> Iterator[np.ndarray]:
        if test is not None and test not in TESTS:
            raise InvalidQuery(f"the filter on {name!r} has {test!r}; use {', '.join(TESTS)}")
        if test in ("exists", "as_viewed") and not isinstance(operand, bool):
            raise InvalidQuery(f"{test} on {name!r} needs true or false")
        if test == "within_days":
            if type(operand) not in (int, float) or operand < 0:
                raise InvalidQuery(f"within_days on {name!r} needs a number, from 0")
            # Whole minutes, so that the mask can be kept.
            yield self._cached(name, test, operand, time.time() // 60 * 60)
        elif test and test.endswith("_viewed"):
            yield self._like_viewed(name, test.removesuffix("_viewed"), operand, viewed)
        else:
            many = isinstance(operand, list) and test not in COMPARISONS
            yield self._mask(name, test, operand if many else [operand])

    def _like_viewed(self, name: str, test: str, operand: Any, viewed: Viewed) -> np.ndarray:
        """Nothing is the same as, or a multiple of, a value that the viewed item lacks."""
        if viewed is None:
            raise InvalidQuery(f"{test}_viewed on {name!r} needs item_ids")
        value = self._column(name).value(viewed.item()) if len(viewed) else None
        if test == "as":
            return self._mask(name, None if operand else "not", elements_of(value))
        if type(operand) not in (int, float):
            raise InvalidQuery(f"{test}_viewed on {name!r} needs a number, not {operand!r:.100}")
        number = value if isinstance(value, int | float) and type(value) is not bool else math.nan
        # Rounded, since 1.1 * 10 is more than 11.
        bound = number if operand == 1 else float(f"{number * operand:.14g}")
        return self._cached(name, test, bound)

    def _mask(self, name: str, test: str | None, operands: Sequence[Any]) -> np.ndarray:
        if not {*map(type, operands)} <= {str, int, float, bool}:
            raise InvalidQuery(f"the filter on {name!r} takes text, numbers or booleans")
        is_small = (
            len(operands) <= CACHED_OPERANDS
            and sum(len(value) for value in operands if isinstance(value, str)) <= CACHED_TEXT
        )
        return (self._cached if is_small else self._match)(name, test, *operands)


def _match(
    columns: Callable[[str], Column], name: str, test: str | None, *operands: Any
) -> np.ndarray:
    column = columns(name)
    if test == "exists":
        return column.bits(column.is_set() == operands[0])
    if test == "within_days":
        days, minute = operands
        _check_kinds(name, column, ["a date"])
        return column.bits((column.times >= minute - days * DAY) & (column.times < minute + 60))
    if test in COMPARISONS:
        return column.bits(_compared(name, column, test, operands[0]))
    _check_kinds(name, column, operands)
    if test == "all":
        return column.bits(column.all_of(operands))
    return column.bits(column.any_of(operands) ^ (test == "not"))


def _compared(name: str, column: Column, test: str, operand: Any) -> np.ndarray:
    """By code. A date with no time stands for its whole day."""
    if isinstance(operand, str) and not math.isnan(start := dates.start_of(operand)):
        values, bound = column.times, dates.end_of(operand) if test in ("gt", "lte") else start
    elif KINDS[type(operand)] == "number":
        values, bound = column.numbers, operand
    else:
        raise InvalidQuery(
            f"{test} on {name!r} needs a number or an ISO date, not {operand!r:.100}"
        )
    _check_kinds(name, column, [operand])
    return COMPARISONS[test](values, bound)


def _check_kinds(name: str, column: Column, operands: Sequence[Any]) -> None:
    for operand in {type(operand): operand for operand in operands}.values():
        kind = KINDS[type(operand)]
        if not column.kinds[kind] and (held := +column.kinds):
            kinds = " or ".join(sorted(held))
            raise InvalidQuery(
                f"the attribute {name!r} holds {kinds}, but {operand!r:.100} is {kind}"
            )
