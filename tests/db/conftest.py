import contextlib
import dataclasses

import pytest

from nextpick.db.database import Database


@pytest.fixture(params=["sqlite", "postgresql"])
def sql_settings(request, settings):
    if request.param == "sqlite":
        return settings
    return dataclasses.replace(settings, database_url=request.getfixturevalue("postgres_url"))


@pytest.fixture
def database(sql_settings):
    with contextlib.closing(Database(sql_settings)) as database:
        yield database
