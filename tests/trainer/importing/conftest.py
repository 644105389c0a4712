import contextlib
import itertools

import pytest

from nextpick.settings import Settings
from tests.trainer.importing.store import Store


@pytest.fixture
def new_store(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(database_url: str | None = None) -> Store:
            folder = tmp_path / f"store-{next(numbers)}"
            store = Store(Settings(folder / "home", database_url), folder)
            stack.callback(store.close)
            return store

        yield make


@pytest.fixture
def store(new_store) -> Store:
    return new_store()


@pytest.fixture(params=["sqlite", "postgresql"])
def any_store(request, new_store) -> Store:
    is_sqlite = request.param == "sqlite"
    return new_store(None if is_sqlite else request.getfixturevalue("postgres_url"))
