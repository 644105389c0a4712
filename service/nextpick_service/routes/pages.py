"""Asking for all the rows of a page at once, so that no product comes twice on it."""

from collections.abc import Awaitable
from typing import Annotated, Self

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field, model_validator

from nextpick.events import Id, OptionalId, Strict
from nextpick.keys import Role
from nextpick.live.follower import View
from nextpick.ranking.query import InvalidQuery, Query, Ranked
from nextpick_service.context import Admitted
from nextpick_service.http.problems import json_response
from nextpick_service.routes.lists import Prepared, answer, as_saved_now
from nextpick_service.schemas import answers
from nextpick_service.schemas.examples import with_example
from nextpick_service.schemas.filters import at_most, within_limits
from nextpick_service.schemas.requests import (
    MOST_COUNT,
    MOST_ITEM_IDS,
    MOST_RULES,
    RecommendRequest,
)

MOST_ROWS = 12
MOST_QUEUES = 2  # under a cap, each item of `up_next` costs as much as a list

router = APIRouter(tags=["Lists"])


class PageRequest(Strict):
    model_config = with_example({"user_id": "u1", "rows": [{}, {"scenario": "trending"}]})

    user_id: OptionalId = None
    session_id: OptionalId = None
    item_ids: Annotated[list[Id], at_most(MOST_ITEM_IDS)] | None = None
    """For each row that has none of its own."""
    personalize: bool = True
    """With `false`, no row uses what is stored about the visitor."""
    rows: Annotated[list[RecommendRequest], at_most(MOST_ROWS)] = Field(min_length=1)
    """Requests without a visitor. Earlier rows choose first."""

    @model_validator(mode="after")
    def _has_one_visitor(self) -> Self:
        for number, row in enumerate(self.rows):
            if row.user_id is not None or row.session_id is not None:
                raise ValueError(f"rows.{number}: the visitor belongs beside `rows`, not in a row")
        return self

    def request_for(self, row: RecommendRequest) -> RecommendRequest:
        shared: dict[str, object] = {"user_id": self.user_id, "session_id": self.session_id}
        if row.item_ids is None:
            shared["item_ids"] = self.item_ids
        if not self.personalize:
            shared["personalize"] = False
        return row.model_copy(update=shared)


class Page(BaseModel):
    rows: list[answers.Recommendation]


@router.post("/recommend/page", response_model=Page)
async def recommend_page(body: PageRequest, call: Admitted) -> Response:
    """A list for each row. The rows share the limits of one request."""
    if call.role < Role.ADMIN and any(row.explain for row in body.rows):
        raise HTTPException(403, "explain shows a visitor's history, so it needs an admin key")
    made: list[tuple[Prepared, View, Ranked]] = []
    shown: list[str] = []

    def rank(prepared: Prepared) -> Awaitable[tuple[View, Ranked]]:
        query = prepared.query
        _check_limits([*(earlier.query for earlier, _, _ in made), query])
        if shown:
            query.exclude = [*query.exclude, *shown]
        return prepared.recommender.recommend(prepared.who, query)

    for number, row in enumerate(body.rows):
        try:
            request = body.request_for(row)
            prepared, view, ranked = await as_saved_now(
                request, call.context, not row.explain, rank
            )
            view.live.state.check_fields(prepared.request.fields or ())
        except InvalidQuery as error:
            raise InvalidQuery(f"rows.{number}: {error}") from None
        made.append((prepared, view, ranked))
        shown += ranked.item_ids
    # Only a whole page is recorded as served.
    return json_response({"rows": [answer(*each, call.context) for each in made]})


def _check_limits(queries: list[Query]) -> None:
    """On the rows as their placements have made them. A lone row has a request's own limits."""
    if len(queries) == 1:
        return
    if sum(query.count for query in queries) > MOST_COUNT:
        raise InvalidQuery(f"a page may hold at most {MOST_COUNT} items in all")
    if sum(query.scenario == "up_next" for query in queries) > MOST_QUEUES:
        raise InvalidQuery(f"a page may hold at most {MOST_QUEUES} rows of up_next")
    boosts = [boost.filter for query in queries for boost in query.boost]
    if max(len(boosts), sum(len(query.cap or ()) for query in queries)) > MOST_RULES:
        raise InvalidQuery(f"a page may hold at most {MOST_RULES} boosts and as many caps in all")
    for filters in [query.filter for query in queries if query.filter], boosts:
        try:
            within_limits(filters)
        except ValueError as error:
            raise InvalidQuery(f"a page's filters {error}") from None
