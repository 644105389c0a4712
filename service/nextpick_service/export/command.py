"""`nextpick export`. What is slow to import waits until the thread counts are set."""

import os
import time
from pathlib import Path

import click

from nextpick.settings import Settings
from nextpick_service.command import THREAD_COUNTS


@click.command()
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv, .csv.gz or .parquet file.",
)
@click.option("--request", default="{}", metavar="JSON", help="As the body of POST /recommend.")
@click.option(
    "--users",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file with a user_id column. The default is every user.",
)
def export(out: Path, request: str, users: Path | None) -> None:
    """Write each user's list to a file, as for an e-mail campaign."""
    for name in THREAD_COUNTS:
        os.environ.setdefault(name, "1")  # as in `serve`, so that the arithmetic is the same
    from nextpick_service.export.run import export_lists

    began = time.monotonic()
    done = export_lists(Settings.from_environment(), out, request, users)
    model = f"model {done.version}" if done.version else "no model, so all are trending"
    click.echo(
        f"Wrote {done.rows:,} items for {done.users:,} users to {out} "
        f"in {time.monotonic() - began:.1f} s ({model})."
    )
