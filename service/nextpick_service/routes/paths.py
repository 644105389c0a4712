"""Ids in paths, where they are percent-encoded and may hold any character."""

from typing import Annotated

from fastapi import Path
from starlette.convertors import PathConvertor, register_url_convertor

from nextpick.events import WITHOUT_NUL
from nextpick.records import MAX_ID_LENGTH


class _WholeRest(PathConvertor):
    regex = "(?s:.+)"  # Starlette's own would take "a\n" for "a"


register_url_convertor("id", _WholeRest())

PathId = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH, pattern=WITHOUT_NUL)]
