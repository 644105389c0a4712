import time

import pytest
from click.testing import CliRunner

from nextpick.artifacts import Artifacts, pruning
from nextpick.cli import main
from nextpick.db import tables
from nextpick.db.database import Database
from nextpick.db.visitors import erase_user
from nextpick.records import DAY
from tests.artifacts.versions import learned, publish
from tests.servers import environment


def models(settings, *arguments):
    runner = CliRunner(env=environment(settings), catch_exceptions=False)
    return runner.invoke(main, ["models", *arguments])


@pytest.fixture
def database(any_settings):
    database = Database(any_settings)
    yield database
    database.close()


def erase(database, user_id, days_ago=0):
    with database.write() as write:
        erase_user(write, user_id)
        theirs = tables.erasures.update().where(tables.erasures.c.revision == write.head.revision)
        write.connection.execute(theirs.values(erased_at=time.time() - days_ago * DAY))


def test_a_held_version_is_listed_with_its_reason_and_can_be_promoted_and_undone(any_settings):
    assert "no model yet" in models(any_settings, "list").output
    artifacts = Artifacts(any_settings)
    artifacts.promote(good := publish(artifacts, target="purchase", gate={"passed": True}))
    held = publish(artifacts, target="a\x1b[2J\nb", gate={"passed": False, "reasons": ["worse"]})
    artifacts.record_training({"finished_at": 0, "result": "held", "detail": "worse"})

    _, first, second, last = models(any_settings, "list").output.splitlines()
    assert first.split()[:2] == [good, "live"]
    assert second.split()[:2] == [held, "-"]
    assert second.endswith("held: worse") and "a [2J b" in second
    assert last == "Last training: held at 1970-01-01 00:00:00 UTC (worse)"
    assert models(any_settings, "promote", held).exit_code == 0
    assert artifacts.live() == held
    assert models(any_settings, "rollback").output == f"{good} is live.\n"
    assert artifacts.live() == good


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["promote", "v9"], "no such version"),
        (["rollback"], "no version that was live earlier"),
        (["prune", "--newest", "0", "--keep", "v9"], "no such version"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(settings, arguments, cause):
    artifacts = Artifacts(settings)
    version = publish(artifacts)
    result = models(settings, *arguments)
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert cause in result.output
    assert (artifacts.live(), artifacts.versions()[0].version) == (None, version)


def test_versions_that_hold_an_erased_visitor_go_a_week_after_the_erasure(any_settings, database):
    artifacts = Artifacts(any_settings)
    foreign = publish(artifacts, store_id="another", revision=999)
    in_experiment, holds_both = (publish(artifacts, **learned(database)) for _ in range(2))
    erase(database, "ann", days_ago=7.1)
    holds_bob = publish(artifacts, **learned(database))
    erase(database, "bob", days_ago=6.9)
    clean = publish(artifacts, **learned(database))
    for version in (holds_bob, holds_both, clean):
        artifacts.promote(version)

    assert set(pruning.prune(artifacts, database, keep=[in_experiment])) == {foreign, holds_both}
    assert artifacts.rollback() == holds_bob
    result = models(any_settings, "prune", "--erased-now")
    assert [manifest.version for manifest in artifacts.versions()] == [holds_bob, clean]
    assert f"still kept: {holds_bob}." in result.output  # it is live
