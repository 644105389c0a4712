"""Sets of items, as a bit for each number up to the catalogue's capacity, in words of 64."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from nextpick.ranking.kernels.compiled import kernel

ONE = np.uint64(1)
SPARE = 8


def _ones(_: Any, word: Any) -> tuple[Any, Any]:
    return numba.int64(numba.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


ones: Callable[[Any], int] = intrinsic(_ones)  # type: ignore[assignment]


def to_bits(mask: np.ndarray) -> np.ndarray:
    return np.packbits(mask, bitorder="little").view(np.uint64)


@kernel
def is_set(bits: np.ndarray, item: int | np.int32) -> bool:
    return (bits[item >> 6] >> np.uint64(item & 63)) & ONE != 0


def are_set(bits: np.ndarray, items: np.ndarray) -> np.ndarray:
    return (bits[items >> 6] >> (items & 63).astype(np.uint64) & ONE).astype(bool)


@kernel
def count_bits(bits: np.ndarray) -> int:
    count = 0
    for at in range(len(bits)):
        count += ones(bits[at])
    return count


@kernel
def where(matches: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`to_bits(matches[codes])`"""
    words = np.empty(len(codes) // 64, np.uint64)
    for at in range(len(words)):
        word = np.uint64(0)
        for bit in range(64):
            word |= np.uint64(matches[np.uint32(codes[np.uint64(64 * at + bit)])]) << np.uint64(bit)
        words[at] = word
    return words


@kernel
def only_those(bits: np.ndarray, items: np.ndarray) -> np.ndarray:
    kept = np.zeros(len(bits), np.uint64)
    for item in items:
        kept[item >> 6] |= bits[item >> 6] & ONE << np.uint64(item & 63)
    return kept


@kernel
def spell_out(bits: np.ndarray, items: np.ndarray, count: int) -> int:
    """Appends the set's items to `count` others, and returns how many there are then.

    It writes several at a time, for want of a branch to mispredict; so leave room for SPARE more.
    """
    occupied, words = np.empty(len(bits), np.uint32), 0
    for at in range(len(bits)):
        occupied[np.uint64(words)] = at
        words += bits[at] != 0
    for at in occupied[:words]:
        word, end = bits[at], count + ones(bits[at])
        while word:
            for step in range(SPARE):
                items[np.uint64(count + step)] = 64 * at + ones(~word & (word - ONE))
                word &= word - ONE
            count += SPARE
        count = end
    return count
