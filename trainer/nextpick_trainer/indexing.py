"""Choosing and tuning the FAISS indexes at export."""

import math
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

    lists = round(math.sqrt(dataset.log.row_count))
    indexes = {name: _build(vectors, lists, seed) for name, vectors in model.searched.items()}
    serve = _sampled_lists(model, dataset, seed)
    exact = serve({name: open_searcher(v, None, "cpu") for name, v in model.searched.items()})
    probes = 2
    while True:
        for index in indexes.values():
            index.nprobe = probes
        found = serve({name: FaissSearcher(index) for name, index in indexes.items()})
        shared = sum(len({*one} & {*other}) for one, other in zip(found, exact, strict=True))
        agreement = shared / max(sum(map(len, exact)), 1)
        if agreement >= AGREEMENT or probes >= lists:
            break
        probes = min(math.ceil(probes * 1.5), lists)
    model.indexes = {
        name: Index(faiss.serialize_index(index), probes) for name, index in indexes.items()
    }
    return {"kind": f"IVF{lists},SQ8", "probes": probes, "agreement": round(agreement, 4)}


def _build(vectors: np.ndarray, lists: int, seed: int) -> Any:
    import faiss

    index = faiss.index_factory(vectors.shape[1], f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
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
    queries = [Query(item_ids=[model.item_ids[row]] * (at % 2)) for at, row in enumerate(opened)]

    def serve(searchers: dict[str, Any]) -> list[list[str]]:
        replay.shop.sources.searchers = searchers
        visitors = [replay.visitor(number, log.starts[number + 1]) for number in numbers]
        asks = list(zip(queries, visitors, strict=True))
        return [ranked.item_ids for ranked in replay.shop.recommend(asks)]

    return serve
