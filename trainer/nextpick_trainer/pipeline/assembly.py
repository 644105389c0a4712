"""Putting the trained parts together as the model that ranking reads."""

import dataclasses

import numpy as np
import torch

from nextpick.ranking.catalog.catalog import Catalog
from nextpick.ranking.catalog.trends import COLUMNS, Trends
from nextpick.ranking.kernels.ids import ItemIds
from nextpick.ranking.model import Arrays, Codes, Items, Model, Taste
from nextpick.ranking.scenarios import PRIOR, PRIOR_AGAIN
from nextpick.ranking.scoring.blend import Blend
from nextpick.ranking.visitor.gru import Gru
from nextpick.ranking.visitor.visitor import taste_key
from nextpick_trainer.content.rows import content_tables
from nextpick_trainer.data.dataset import Dataset
from nextpick_trainer.data.disk import all_on_disk, on_disk, page_out
from nextpick_trainer.models.carried import Earlier
from nextpick_trainer.models.funnel import count_conversions, count_habits
from nextpick_trainer.models.gru.model import ITEM_LENGTH
from nextpick_trainer.models.gru.trainer import GruTrainer
from nextpick_trainer.models.mbccl.trainer import Embeddings
from nextpick_trainer.models.neighbours import (
    NeighboursConfig,
    find_baskets,
    find_neighbours,
    find_target_neighbours,
)


def assemble(
    dataset: Dataset,
    learned: np.ndarray,
    gru: GruTrainer,
    mbccl: Embeddings,
    neighbours: NeighboursConfig,
    earlier: Earlier | None = None,
) -> Model:
    """A model of the events marked in `learned`, with the prior for a blend."""
    page_out()
    log, network = dataset.log.select(learned), gru.model
    earlier = earlier and earlier._replace(seen=earlier.seen[learned])
    holders = np.asarray(log.row_tokens.matrix.sum(0))
    vectors, hashes = on_disk(gru.item_vectors()), dataset.items.hashes
    audience = np.bincount(log.row[log.is_first()], minlength=log.row_count).astype(np.float32)
    taste = all_on_disk(_taste(dataset, learned, audience, mbccl))
    codes = all_on_disk(Codes.of(vectors, taste.items))
    page_out()
    items = Items(
        row_of=dataset.row_of_item,
        hashes=hashes,
        by_hash=hashes.argsort(),
        heat=np.zeros((0, COLUMNS)),
        vectors=vectors,
        audience=audience,
        token_vectors=_array(network.item_attributes.table),
        token_weights=np.log((log.row_count + 1) / holders).astype(np.float32),
        conversions=count_conversions(log),
        habits=count_habits(log),
    )
    arrays = Arrays(
        ItemIds.of(dataset.items.ids.tolist()),
        items,
        codes,
        _gru(gru),
        taste,
        find_neighbours(log, neighbours, earlier),
        find_baskets(log),
        Blend.linear(PRIOR | {"gru": gru.trust * PRIOR["gru"]}),
        Blend.linear(PRIOR_AGAIN),
        content=content_tables(dataset, network.content),
        target_neighbours=find_target_neighbours(log, neighbours),
    )
    tokenizers = dataset.item_tokenizer, dataset.user_tokenizer
    model = Model(arrays, list(log.behaviors), *tokenizers, clock=0.0, content=dataset.reader)
    model.item_length = ITEM_LENGTH
    del log
    page_out()
    return with_trends(model, dataset, learned)


def with_trends(model: Model, dataset: Dataset, events: np.ndarray) -> Model:
    """The model once its trends have also counted the events marked in `events`."""
    log, items, catalog = dataset.log, model.arrays.items, Catalog(model).arrays
    trends = Trends(catalog, items.heat, model.clock)
    for part in log.by_visitors(events):  # the trends keep a table of each part's people
        is_target = log.behavior[part] == 0
        trends.add(catalog, dataset.item[part], log.visitor[part], is_target, log.time[part])
        trends.people.forget_pairs()
    items = items._replace(heat=catalog.heat[: model.item_ids.size])
    return dataclasses.replace(
        model,
        arrays=all_on_disk(model.arrays._replace(items=items)),
        clock=float(trends.clock),
        last_event=int(log.arrival.max(where=events, initial=model.last_event)),
    )


def _array(weights: torch.Tensor) -> np.ndarray:
    return weights.detach().float().cpu().numpy().copy()


def _gru(trainer: GruTrainer) -> Gru:
    network = trainer.model
    cell = dict(network.cell.named_parameters())
    return Gru(
        behaviors=_array(network.behaviors),
        pauses=_array(network.pauses),
        rating=_array(network.rating),
        rating_scale=np.array([trainer.ratings], np.float32),
        user_tokens=_array(network.user_attributes.table),
        from_input=_array(cell["weight_ih_l0"].T),
        from_state=_array(cell["weight_hh_l0"].T),
        biases=_array(torch.stack([cell["bias_ih_l0"], cell["bias_hh_l0"]])),
        head=_array(network.head.weight.T),
        inner=_array(network.inner.weight.T),
        inner_bias=_array(network.inner.bias[None]),
        outer=_array(network.outer.weight.T),
        extras=_array(torch.cat([network.head.bias[None], network.shortcuts])),
    )


def visitor_keys(
    dataset: Dataset, learned: np.ndarray, among: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The visitors, of all or `among` some, who have `learned` events, and their keys, by key."""
    log = dataset.log
    active = np.flatnonzero(np.diff(log.starts))
    last = np.maximum.reduceat(np.where(learned, log.arrival, -1), log.starts[active])
    chosen = (last >= 0) & (among is None or np.isin(active, among))
    active, last_events = active[chosen], last[chosen].tolist()
    keys = np.array(
        list(map(taste_key, dataset.visitor_ids[active].tolist(), last_events)), np.int64
    )
    order = keys.argsort()
    return active[order], keys[order]


def _taste(dataset: Dataset, learned: np.ndarray, audience: np.ndarray, mbccl: Embeddings) -> Taste:
    visitors, keys = visitor_keys(dataset, learned, mbccl.visitors)
    weights = mbccl.behavior_weights.astype(np.float32)
    # A row with no events is to the blend what an item posted later will be.
    items = mbccl.items * (audience > 0)[:, None]
    users = mbccl.users[np.searchsorted(mbccl.visitors, visitors)]
    return Taste(items, users, keys, weights / weights.max())
