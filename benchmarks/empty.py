"""The most that FastAPI gives: a route that reads a request and answers a constant."""

from fastapi import FastAPI, Response
from pydantic import BaseModel

app = FastAPI()


class Asked(BaseModel):
    user_id: str
    item_ids: list[str]


@app.post("/recommend")
async def answer_a_constant(asked: Asked) -> Response:
    return Response(b'{"items": []}', media_type="application/json")
