"""Showing the blend what a new item looks like, by making some of the known ones new."""

import dataclasses

import numpy as np

from nextpick.ranking.model import Model
from nextpick.ranking.model_parts import Codes, Neighbours
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.replay import Replay
from nextpick_trainer.pipeline.indexing import add_untuned_indexes

NEW_SHARE = 0.1
FEWEST_WANTED = 200  # held-out target events on those rows: fewer would teach too little


def choose_new_rows(dataset: Dataset, held_out: np.ndarray, seed: int) -> np.ndarray | None:
    """Marks a random share of the rows with events and content. None if that cannot teach."""
    log = dataset.log
    if log.row_content is None:
        return None
    is_new = np.random.default_rng([seed, 1]).random(log.row_count) < NEW_SHARE
    is_new &= np.bincount(log.row, minlength=log.row_count) > 0
    wanted = np.count_nonzero(is_new[log.row[held_out & (log.behavior == 0)]])
    return is_new if wanted >= FEWEST_WANTED else None


def replay_with_new_rows(
    dataset: Dataset, model: Model, learned: np.ndarray, is_new: np.ndarray, device: str, seed: int
) -> Replay:
    """A replay in which those rows have no events, for the model and for the trends."""
    model = _without(model, dataset, is_new)
    add_untuned_indexes(model, seed)
    replay = Replay(dataset, model, learned, device, uncounted=is_new)
    # A listed item that has no event at all may have come after these lists, so that nobody
    # could want it. The new rows stand in for as many of those; any more are a slow tail.
    log = dataset.log
    unvisited = np.flatnonzero(np.bincount(log.row, minlength=log.row_count) == 0)
    replaced = np.random.default_rng(seed).permutation(unvisited)[: np.count_nonzero(is_new)]
    absent = np.flatnonzero(np.isin(dataset.row_of_item, replaced))
    replay.state.put_items(dataset.items[at]._replace(available=False) for at in absent)
    return replay


def _without(model: Model, dataset: Dataset, is_new: np.ndarray) -> Model:
    """The model as if it had seen no event of those rows."""
    arrays, tokens, content = model.arrays, dataset.log.row_tokens.matrix, dataset.log.row_content
    assert content is not None
    vectors, is_known = arrays.items.vectors.copy(), ~is_new
    for row in np.flatnonzero(is_new):
        own = tokens.indices[tokens.indptr[row] : tokens.indptr[row + 1]].tolist()
        vectors[row] = model.vector_of_new(own, content.words[row], content.meaning[row])
    taste = arrays.taste._replace(items=arrays.taste.items * is_known[:, None])

    def as_whole_shop(table: np.ndarray) -> np.ndarray:
        return np.where(np.append(is_new, False)[:, None], table[-1], table)

    items = arrays.items._replace(
        vectors=vectors,
        audience=arrays.items.audience * is_known,
        conversions=as_whole_shop(arrays.items.conversions),
        habits=as_whole_shop(arrays.items.habits),
        heat=arrays.items.heat * is_known[arrays.items.row_of, None],
    )
    arrays = arrays._replace(
        items=items,
        codes=Codes.of(vectors, taste.items),
        taste=taste,
        neighbours=_among(arrays.neighbours, is_known),
        target_neighbours=_among(arrays.target_neighbours, is_known),
    )
    return dataclasses.replace(model, arrays=arrays, indexes={})


def _among(neighbours: Neighbours, is_known: np.ndarray) -> Neighbours:
    if not len(neighbours.rows):
        return neighbours
    kept = is_known.repeat(np.diff(neighbours.starts)) & is_known[neighbours.rows]
    starts = np.concatenate([[0], kept.cumsum()])[neighbours.starts]
    return Neighbours(starts, neighbours.rows[kept], neighbours.links[kept])
