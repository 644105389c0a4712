"""A model of commit a243124 serves on. `write_trained_home.py` says how it was made."""

import json
import shutil
from pathlib import Path

from nextpick.artifacts import Artifacts
from nextpick.live import follower
from nextpick.settings import Settings
from nextpick_trainer.config import TrainingConfig
from nextpick_trainer.pipeline.run import train
from tests.service.harness import item_ids, running


def test_it_serves_much_the_same_lists_and_the_next_training_starts_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "PATIENCE", 20)
    shutil.unpack_archive(Path(__file__).with_name("trained-a243124.zip"), tmp_path)
    home, lists = Settings(tmp_path / "home"), json.loads((tmp_path / "lists.json").read_text())
    with running(home) as shop:
        for request, before in lists:
            now = shop.recommend(**request)
            assert now["model_version"] == Artifacts(home).live()
            assert len(set(item_ids(now)) & set(before)) >= 9, request
        shop.send({"user_id": "u10", "item_id": "i1", "behavior": "view"})
    assert train(home, TrainingConfig.quick()).about["started"].startswith("afresh")
