"""Writes `trained-a243124.zip`: a home with a model of format 2, and the lists that it served.

Like `write_home.py`, it ran once, in a checkout of that commit.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from nextpick.db.database import Database
from nextpick.settings import Settings
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.demo.simulation import simulate
from nextpick_trainer.pipeline.run import train
from tests.service.harness import item_ids, running

REQUESTS = [
    *({"user_id": f"u{n}"} for n in range(10, 40)),
    {"scenario": "similar", "item_ids": ["i1"]},
    {"item_ids": ["new"]},
]


def main(archive: str) -> None:
    settings = Settings(Path(tempfile.mkdtemp()) / "home")
    with contextlib.closing(Database(settings)) as database:
        simulate(users=200, items=60, end=1_700_006_400).store(database)
    assert train(settings, TrainingConfig.quick()).promoted
    with running(settings) as shop:
        shop.post("/items", items=[{"item_id": "new", "attributes": {"category": "mugs"}}])
        lists = [[request, item_ids(shop.recommend(**request))] for request in REQUESTS]
    settings.home.with_name("lists.json").write_text(json.dumps(lists))
    shutil.make_archive(archive.removesuffix(".zip"), "zip", settings.home.parent)


if __name__ == "__main__":
    main(sys.argv[1])
