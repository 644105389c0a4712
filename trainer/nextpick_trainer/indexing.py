"""Choosing and tuning the FAISS indexes at export."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nextpick.ranking.model import Index, Model
from nextpick.ranking.query import Query
from nextpick.ranking.retrieval import EXACT_ROWS, FaissSearcher, has_faiss, open_searcher
from nextpick_trainer.dataset import Dataset
from nextpick_trainer.replay import Replay

AGREEMENT = 0.975  # of the served top ten with exact search's
SAMPLED_VISITORS = 300
POINTS_PER_LIST = 40


def add_indexes(model: Model, dataset: Dataset, seed: int) -> dict[str, Any]:
    """Raises the search effort until real lists agree with exact search; returns what was found."""
    if dataset.log.row_count <= EXACT_ROWS or not has_faiss():
        return {"kind": "exact"}
    import faiss

    lists, serve = round(math.sqrt(dataset.log.row_count)), _sampled_lists(model, dataset, seed)
    exact = serve({name: open_searcher(v, None, "cpu") for name, v in model.searched.items()})
    built: dict[bool, dict[str, Any]] = {}
    for coarse, probes in _efforts(lists):
        if coarse not in built:
            built[coarse] = {
                n: build_index(v, lists, coarse, seed) for n, v in model.searched.items()
            }
        for index in built[coarse].values():
            index.nprobe = probes
        found = serve({name: FaissSearcher(index) for name, index in built[coarse].items()})
        shared = sum(len({*one} & {*other}) for one, other in zip(found, exact, strict=True))
        agreement = shared / max(sum(map(len, exact)), 1)
        if agreement >= AGREEMENT:
            break
    model.indexes = {
        name: Index(faiss.serialize_index(index), probes) for name, index in built[coarse].items()
    }
    kind = f"IVF{lists} of {'fast-scan PQ' if coarse else 'SQ8'}"
    return {"kind": kind, "probes": probes, "agreement": round(agreement, 4)}


def _efforts(lists: int) -> Iterator[tuple[bool, int]]:
    """Whether to use coarse codes, and how many lists to probe, cheapest first."""
    for coarse, most in (True, lists // 4), (False, lists):
        probes = 4
        while probes < most:
            yield coarse, probes
            probes = math.ceil(probes * 1.5)
    yield False, lists


def build_index(vectors: np.ndarray, lists: int, coarse: bool, seed: int) -> Any:
    """Coarse codes are enough to name candidates, since the blend scores them again in full."""
    import faiss

    width = vectors.shape[1]
    codes = f"PQ{width // 2}x4fs" if coarse and width % 2 == 0 else "SQ8"
    index: Any = faiss.index_factory(width, f"IVF{lists},{codes}", faiss.METRIC_INNER_PRODUCT)
    index.cp.seed, index.cp.min_points_per_centroid = seed % 2**31, 1
    sample = np.random.default_rng(seed).permutation(len(vectors))[: POINTS_PER_LIST * lists]
    index.train(vectors[sample])
    index.add(vectors)
    return index


def _sampled_lists(model: Model, dataset: Dataset, seed: int) -> Any:
    """Half of the sampled visitors have just opened a random item, which is the harder query."""
    log, rng = dataset.log, np.random.default_rng(seed)
    replay = Replay(dataset, model, np.ones(len(log), bool), "cpu")
    replay.advance(len(log))
    numbers = rng.permutation(log.visitor_count)[:SAMPLED_VISITORS]
    opened = rng.integers(log.row_count, size=len(numbers))
    queries = [
        Query(item_ids=[dataset.items[row].item_id] * (at % 2)) for at, row in enumerate(opened)
    ]

    def serve(searchers: dict[str, Any]) -> list[list[str]]:
        replay.shop.sources.searchers = searchers
        visitors = [replay.visitor(number, log.starts[number + 1]) for number in numbers]
        asks = list(zip(queries, visitors, strict=True))
        return [ranked.item_ids for ranked in replay.shop.recommend(asks)]

    return serve
