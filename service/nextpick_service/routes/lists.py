"""Asking for a list, and asking why an item is not in it."""

import random
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from nextpick.keys import Role
from nextpick.ranking.query import Ranked
from nextpick.ranking.shop import Shop
from nextpick_service import answers
from nextpick_service.context import Admitted
from nextpick_service.cursor import next_cursor
from nextpick_service.problems import json_response
from nextpick_service.requests import RecommendRequest, TraceRequest

router = APIRouter(tags=["Lists"])


@router.post("/recommend", response_model=answers.Recommendation)
async def recommend(body: RecommendRequest, call: Admitted) -> Response:
    """A list for one slot of a page. Every field is optional."""
    if body.explain and call.role < Role.ADMIN:
        raise HTTPException(403, "explain shows a visitor's history, so it needs an admin key")
    query = body.query()
    view, ranked = await call.context.recommender.recommend(body.who(), query)
    return json_response(
        {
            "recommendation_id": f"{random.getrandbits(128):032x}",
            "model_version": view.live.release.version,
            "strategy": ranked.strategy,
            "degraded": view.degraded,
            "next_cursor": next_cursor(query.served, ranked),
            "items": _items(ranked, view.live.shop, body.fields),
        }
    )


@router.post("/recommend/trace", response_model=answers.TraceAnswer)
async def trace(body: TraceRequest, call: Admitted) -> Response:
    """Why an item is not in a list: the stage that dropped it, or else its position."""
    who, query = body.who(), body.query()
    view = await call.context.recommender.view(who)
    view.live.shop.check(query)
    found = view.live.shop.trace(query, view.visitors[who], body.item_id)
    state = {"model_version": view.live.release.version, "degraded": view.degraded}
    return json_response({"item_id": body.item_id} | found._asdict() | state)


def _items(ranked: Ranked, shop: Shop, fields: list[str] | None) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = [
        {"item_id": item_id, "score": score, "reason": reason}
        for item_id, score, reason in zip(
            ranked.item_ids, ranked.scores, ranked.reasons, strict=True
        )
    ]
    if fields:
        shop.check_fields(fields)
        for item in items:
            item["attributes"] = shop.attributes(item["item_id"], fields)
    if ranked.explanations:
        for item, explanation in zip(items, ranked.explanations, strict=True):
            item["explanation"] = explanation._asdict()
    return items
