"""`nextpick models`."""

import contextlib
from datetime import UTC, datetime

import click

from nextpick.artifacts import Artifacts, Manifest, pruning
from nextpick.artifacts.store import KEPT_VERSIONS
from nextpick.db.database import Database
from nextpick.settings import Settings


@click.group()
def models() -> None:
    """List model versions, and choose the one that serves."""


@models.command("list")
def list_versions() -> None:
    """Show the versions, oldest first, and how the last training ended."""
    artifacts = Artifacts(Settings.from_environment())
    versions, live = artifacts.versions(), artifacts.live()
    rows = [("VERSION", "STATE", "CREATED (UTC)", "SIZE", "TARGET", "GATE")]
    rows += [_describe(manifest, live) for manifest in versions]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if not versions:
        click.echo("There is no model yet; `nextpick train` makes one.")
    for row in rows if versions else []:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    if live and live not in {manifest.version for manifest in versions}:
        click.echo(f"The live version {live} is damaged or gone; roll back or promote another.")
    if last := artifacts.last_training():
        detail = f" ({_one_line(last['detail'])})" if last.get("detail") else ""
        click.echo(f"Last training: {last['result']} at {_time(last['finished_at'])} UTC{detail}")


@models.command()
@click.argument("version")
def promote(version: str) -> None:
    """Make VERSION live, even if the release gate held it back."""
    Artifacts(Settings.from_environment()).promote(version)
    click.echo(f"{version} is live.")


@models.command()
def rollback() -> None:
    """Go back to the version that was live before."""
    click.echo(f"{Artifacts(Settings.from_environment()).rollback()} is live.")


@models.command()
@click.option(
    "--newest",
    type=click.IntRange(min=0),
    default=KEPT_VERSIONS,
    show_default=True,
    help="How many of the newest versions stay.",
)
@click.option("--keep", multiple=True, metavar="VERSION", help="A version that stays.")
@click.option(
    "--erased-now",
    is_flag=True,
    help="Remove versions that learned from an erased visitor now, not a week after the erasure.",
)
def prune(newest: int, keep: tuple[str, ...], erased_now: bool) -> None:
    """Remove old versions. The live one always stays."""
    settings = Settings.from_environment()
    artifacts = Artifacts(settings)
    for version in keep:
        artifacts.manifest(version)  # a mistyped name must not cost the version that was meant
    with contextlib.closing(Database(settings)) as database:
        grace = 0 if erased_now else pruning.ERASURE_GRACE
        removed = pruning.prune(artifacts, database, keep, newest, grace)
        holds_erased = pruning.erasure_test(database)
    click.echo(f"Removed {', '.join(removed) or 'nothing'}.")
    if left := [manifest.version for manifest in artifacts.versions() if holds_erased(manifest)]:
        click.echo(f"Trained before the last erasure, and still kept: {', '.join(left)}.")


def _describe(manifest: Manifest, live: str | None) -> tuple[str, str, str, str, str, str]:
    gate = manifest.about.get("gate") or {}
    held = "held: " + "; ".join(gate.get("reasons", []))
    return (
        manifest.version,
        "live" if manifest.version == live else "-",
        _time(manifest.created_at),
        f"{manifest.size / 1e6:,.1f} MB",
        _one_line(manifest.about.get("target", "-")),
        _one_line("-" if not gate else "passed" if gate["passed"] else held),
    )


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def _one_line(text: str) -> str:
    """A behavior's name comes from the shop's events, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
