"""Migrating, backing up, restoring and moving an installation, as docs/operations.md says."""

import dataclasses
import shutil
import subprocess
import threading

import pytest
from click.testing import CliRunner

from nextpick.artifacts import Artifacts
from nextpick.cli import main
from nextpick.db.database import Database
from nextpick.keys import admin_key
from nextpick.settings import Settings
from tests.servers import environment, program
from tests.service.harness import event, install, running


def nextpick(settings, *arguments, status=0):
    runner = CliRunner(env=environment(settings), catch_exceptions=False)
    result = runner.invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.output


def go_on_trading(service):
    """Leaves a late event, a withdrawn item and an erased user."""
    first, second = service.listed(user_id="u1")[:2]
    service.send(event("u1", first, "dislike", event_id="late"))
    service.ok("DELETE", f"/items/{second}")
    service.ok("DELETE", "/users/u2")


def what_it_shows(service):
    assert service.http.get("/users/u2").status_code == 404
    assert service.post("/events", events=[event("u2", "i1")])["accepted"] == 0
    return service.ok("GET", "/users/u1"), service.listed(user_id="u1", count=50)


def test_migrate_can_be_run_twice_and_shows_no_password(any_settings, postgres_server):
    outputs = [nextpick(any_settings, "migrate") for _ in range(2)]
    assert all("up to date" in text and postgres_server.password not in text for text in outputs)


def test_a_backup_of_a_running_shop_serves_the_same(settings, trained_home, simulation, tmp_path):
    key = admin_key(install(trained_home, simulation, settings))
    with running(settings) as service:
        go_on_trading(service)
        nextpick(settings, "backup", "--out", tmp_path / "backup")
        before = what_it_shows(service), service.recommend()["model_version"]
    shutil.rmtree(settings.home)
    with running(restored := Settings(tmp_path / "backup")) as service:
        assert (what_it_shows(service), service.recommend()["model_version"]) == before
    assert admin_key(restored) == key
    assert restored.home.stat().st_mode & 0o077 == 0


def test_a_backup_made_between_writes_holds_every_earlier_one(settings, tmp_path):
    with running(settings) as service:
        service.send(event("ann", "hat"))
        writes = threading.Thread(target=lambda: [service.send(event("a", "b")) for _ in range(99)])
        writes.start()
        acknowledged = service.context.database.head().last_event
        nextpick(settings, "backup", "--out", tmp_path / "backup")
        writes.join()
    with Database(Settings(tmp_path / "backup")).read() as connection:
        query = "SELECT count(*), (SELECT last_event FROM head) FROM events"
        count, last_event = connection.exec_driver_sql(query).one()
    assert count == last_event >= acknowledged


@pytest.mark.parametrize("fault", ["no database", "exists already", "pg_dump", "cannot write"])
def test_a_backup_that_cannot_be_made_says_why(settings, tmp_path, fault):
    out = {"exists already": tmp_path, "cannot write": settings.home / "nextpick.db/x"}
    if fault != "no database":
        nextpick(settings, "migrate")
    if fault == "pg_dump":
        settings = dataclasses.replace(settings, database_url="postgresql://unused")
    assert fault in nextpick(settings, "backup", "--out", out.get(fault, tmp_path / "b"), status=1)
    assert list(tmp_path.iterdir()) in ([], [settings.home])


def test_a_postgresql_dump_restores_the_shop_whatever_redis_remembers(
    stack_settings, trained_home, simulation
):
    url = install(trained_home, simulation, stack_settings).database_url
    dump, restore = (program(name, "apt install postgresql") for name in ("pg_dump", "pg_restore"))
    with running(stack_settings) as service:
        go_on_trading(service)
        backup = subprocess.check_output([dump, "--format=custom", url])
        before = what_it_shows(service)
        service.send(event("u1", before[1][0], "dislike"))
    with running(stack_settings) as service:  # a new worker puts the later history in Redis
        assert what_it_shows(service) != before
        service.recommend(user_id="u3")
    flags = ["--clean", "--if-exists", "--single-transaction", "--dbname", url]
    subprocess.run([restore, *flags], input=backup, check=True)
    with running(stack_settings) as service:
        assert what_it_shows(service) == before


def test_moving_to_the_stack_loses_no_event_and_no_erasure(
    stack_settings, trained_home, simulation, tmp_path
):
    old = install(trained_home, simulation, Settings(tmp_path / "old"))
    with running(old) as service:
        go_on_trading(service)
        nextpick(old, "dump", "--out", tmp_path / "dump")
        nextpick(stack_settings, "import", "--dump", tmp_path / "dump")
        service.send(event("u1", "i1"), event("u1", "i1"))  # before the shop is switched over
        history, _ = what_it_shows(service)
    assert Artifacts(stack_settings).live() is None
    with running(stack_settings) as service:
        service.send(event("newcomer", "i1"))
        nextpick(old, "dump", "--out", tmp_path / "dump")
        nextpick(stack_settings, "import", "--events", tmp_path / "dump/events.csv")
        assert what_it_shows(service)[0] == history
        assert len(service.ok("GET", "/users/newcomer")["events"]) == 1
        stored = service.context.database.head().last_event
    with Database(old).read() as connection:
        assert stored == connection.exec_driver_sql("SELECT count(*) + 1 FROM events").scalar()
