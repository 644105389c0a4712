"""Choosing and tuning the FAISS indexes at export."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nextpick.ranking import pipeline
from nextpick.ranking.model import Index, Model
from nextpick.ranking.query import Query
from nextpick.ranking.retrieval.search import (
    EXACT_ROWS,
    FaissSearcher,
    Searcher,
    has_faiss,
)
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import page_out
from nextpick_trainer.data.replay import Replay

# How much of the served top ten must equal exact search's, once this index is in use too.
AGREEMENT = {"mbccl": 0.992, "gru": 0.97}
SAMPLED_VISITORS = 400
POINTS_PER_LIST = 40
# The bits of a code for each dimension, and what probing a list of those costs.
# Coarse codes are often enough to name candidates, since the blend scores them again.
COSTS = {2: 1.0, 4: 1.5, 8: 3.0}
# Codes too coarse for a model stop gaining from more probes, so each gets only this share of lists.
REACH = {2: 1 / 64, 4: 1 / 8, 8: 1.0}
UNTUNED_SHARE = 1 / 16
MOST_MEANING_PROBES = 24

Serve = Callable[[dict[str, Searcher]], list[list[str]]]


class _Exact:
    """The same queries come in every trial, and exact search is the slow part."""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        self._found: dict[tuple[bytes, int], np.ndarray] = {}

    def search(self, queries: np.ndarray, count: int) -> np.ndarray:
        if (key := (queries.tobytes(), count)) not in self._found:
            self._found[key] = self._searcher.search(queries, count)
        return self._found[key]


def add_indexes(model: Model, dataset: Dataset, seed: int) -> dict[str, Any]:
    """Raises the search effort until real lists agree with exact search; returns what was found."""
    if not _needs_indexes(model):
        return {"kind": "exact"}
    everything = np.ones(len(dataset.log), bool)
    replay = Replay(dataset, dataclasses.replace(model, indexes={}), everything, "cpu")
    searchers: dict[str, Searcher] = {n: _Exact(s) for n, s in replay.state.searchers.items()}
    serve, found = _sampled_lists(replay, seed), {}
    exact = serve(searchers)
    for name, enough in AGREEMENT.items():
        vectors, built = model.searched[name], dict[int, Any]()
        for bits, probes in _efforts(lists := _lists(vectors)):
            if bits not in built:
                cells = next((index.quantizer for index in built.values()), None)
                built[bits] = build_index(vectors, bits, seed, cells)
            built[bits].nprobe, searchers[name] = probes, FaissSearcher(built[bits])
            pairs = zip(serve(searchers), exact, strict=True)
            shared = sum(len({*one} & {*other}) for one, other in pairs)
            if (agreement := shared / max(sum(map(len, exact)), 1)) >= enough:
                break
        model.indexes[name] = _saved(built[bits], probes)
        found[name] = {"lists": lists, "bits": bits, "probes": probes}
    if (meanings := model.searched.get("meaning")) is not None:  # these lists do not search it
        probes = min(math.ceil(UNTUNED_SHARE * _lists(meanings)), MOST_MEANING_PROBES)
        model.indexes["meaning"] = _saved(build_index(meanings, 4, seed), probes)
    return {"kind": "IVF", **found, "agreement": round(agreement, 4)}


def refill_indexes(model: Model, live: Model) -> dict[str, Any] | None:
    """After a warm start the vectors have barely moved, so the live cells and effort still do.

    Returns None if the live version has no indexes to go on from.
    """
    if not (live.indexes and _needs_indexes(model)):
        return None
    import faiss

    for name, vectors in model.searched.items():
        index = faiss.deserialize_index(live.indexes[name].data)
        index.reset()
        index.add(vectors)
        model.indexes[name] = _saved(index, live.indexes[name].probes)
    probes = {name: {"probes": index.probes} for name, index in model.indexes.items()}
    return {"kind": "IVF", **probes, "tuned": "at the last fresh start"}


def add_untuned_indexes(model: Model, seed: int) -> None:
    """For a model that is not served, but is asked for many lists."""
    for name in AGREEMENT if _needs_indexes(model) else ():
        vectors = model.searched[name]
        probes = math.ceil(UNTUNED_SHARE * _lists(vectors))
        model.indexes[name] = _saved(build_index(vectors, 4, seed), probes)


def build_index(vectors: np.ndarray, bits: int, seed: int, cells: Any = None) -> Any:
    """`cells` is the quantizer of another index of these vectors."""
    import faiss

    page_out()
    lists, width = _lists(vectors), vectors.shape[1]
    codes = "SQ8" if bits == 8 or width % 2 else f"PQ{width * bits // 4}x4fs"
    index: Any = faiss.index_factory(width, f"IVF{lists},{codes}", faiss.METRIC_INNER_PRODUCT)
    index.cp.seed, index.cp.min_points_per_centroid = seed % 2**31, 1
    if cells is not None:
        index.quantizer.add(cells.reconstruct_n(0, lists))
    sample = np.random.default_rng(seed).permutation(len(vectors))[: POINTS_PER_LIST * lists]
    index.train(vectors[sample])
    index.add(vectors)
    return index


def _needs_indexes(model: Model) -> bool:
    return len(model.arrays.items.vectors) > EXACT_ROWS and has_faiss()


def _lists(vectors: np.ndarray) -> int:
    return round(math.sqrt(len(vectors)))


def _efforts(lists: int) -> list[tuple[int, int]]:
    """The codes' bits and the lists to probe, cheapest first. The last is all but exact."""
    ladder = {min(round(2 * 1.35**step), lists) for step in range(40)}
    efforts = [(b, p) for b, p in itertools.product(COSTS, ladder) if p <= max(REACH[b] * lists, 8)]
    return sorted(efforts, key=lambda effort: (COSTS[effort[0]] * effort[1], effort))


def _saved(index: Any, probes: int) -> Index:
    import faiss

    return Index(faiss.serialize_index(index), probes)


def _sampled_lists(replay: Replay, seed: int) -> Serve:
    """Half of the sampled visitors have just opened a random item, which is the harder query."""
    dataset, log, rng = replay.dataset, replay.dataset.log, np.random.default_rng(seed)
    replay.advance(len(log))
    numbers = rng.permutation(log.visitor_count)[:SAMPLED_VISITORS]
    opened = rng.integers(log.row_count, size=len(numbers))
    queries = [
        Query(item_ids=[dataset.items[row].item_id] * (at % 2)) for at, row in enumerate(opened)
    ]

    visitors = [replay.visitor(number, log.starts[number + 1]) for number in numbers]

    def serve(searchers: dict[str, Searcher]) -> list[list[str]]:
        page_out()
        for visitor in visitors:
            visitor.suggested = None
        replay.state.searchers = searchers
        asks = list(zip(queries, visitors, strict=True))
        return [ranked.item_ids for ranked in pipeline.recommend(replay.state, asks)]

    return serve
