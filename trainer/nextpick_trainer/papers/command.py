"""`nextpick reproduce`. Torch is imported only once it is needed."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nextpick.errors import UserError
from nextpick.settings import Settings
from nextpick_trainer.command import CONFIG_FILE
from nextpick_trainer.process import sharing_cores, showing_stages

if TYPE_CHECKING:
    from nextpick_trainer.evaluation.tables import Table

STUDIES = "main", "modules", "sparsity", "behaviors", "attributes", "pairings", "sweeps"


@click.command()
@click.argument("paper", type=click.Choice(["mbccl", "hybrid"]))
@click.option("--target", help="The behavior to foresee. [default: purchase, or the only one]")
@click.option("--paper-settings", is_flag=True, help="Train as the paper does; far slower.")
@click.option("--config", "config_file", type=CONFIG_FILE, help="A TOML file, as for train.")
@click.option(
    "--only",
    type=click.Choice(STUDIES),
    multiple=True,
    help="For mbccl: a study to run; may be repeated. [default: all]",
)
@click.option("--seeds", type=click.IntRange(1, 100), help="For mbccl's main table. [default: 5]")
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="The first seed.")
@click.option(
    "--model-time-limit",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="End each model's training within this time.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the tables and the plot. [default: reports, in the home]",
)
@sharing_cores()
@showing_stages()
def reproduce(
    paper: str,
    target: str | None,
    paper_settings: bool,
    config_file: Path | None,
    only: tuple[str, ...],
    seeds: int | None,
    seed: int,
    model_time_limit: float | None,
    out: Path | None,
) -> None:
    """Run the experiments of MBCCL's or Hybrid GRU-Rec's paper on this shop's own log.

    It trains models of its own. What is served does not change.
    """
    if paper_settings and config_file:
        raise UserError("give either --paper-settings or --config, not both")
    if paper == "hybrid" and (only or seeds):
        raise UserError("--only and --seeds are for `reproduce mbccl`")
    from nextpick.db.database import Database
    from nextpick.device import choose_device
    from nextpick_trainer.config import read_config
    from nextpick_trainer.data.snapshot import read_snapshot
    from nextpick_trainer.models.mbccl.config import MbcclConfig
    from nextpick_trainer.papers import holdout, hybrid, mbccl, weights
    from nextpick_trainer.pipeline.networks import flushing_denormals

    settings, config = Settings.from_environment(), read_config(config_file)
    if paper_settings:
        config = dataclasses.replace(config, mbccl=MbcclConfig.paper(), gru=hybrid.PAPER_RNN)
    runs = holdout.RunSettings(choose_device(settings.device), seed, model_time_limit or math.inf)
    with contextlib.closing(Database(settings)) as database:
        dataset = read_snapshot(database).dataset(target)
    click.get_current_context().with_resource(flushing_denormals())
    folder = out or settings.home / "reports"
    try:
        if paper == "hybrid":
            test = holdout.Holdout(dataset.log, "first-20")
            _report(
                test.describe(), hybrid.tables(dataset, config, test, runs), folder / "hybrid.md"
            )
        else:
            study = mbccl.MbcclStudy(dataset, config.mbccl, runs)
            tables = study.tables(only or STUDIES, seeds or mbccl.SEEDS)
            _report(study.holdout.describe(), tables, folder / "mbccl.md")
            weights.plot_weights(study.result(study.full).weights, folder / "mbccl-weights.png")
    except OSError as error:
        raise UserError(f"cannot write the report to {folder}: {error.strerror}") from None
    click.echo(f"Saved in {folder}")


def _report(introduction: str, tables: Iterable["Table"], path: Path) -> None:
    """Writes each table when it is ready, so an interrupted run keeps what it measured."""
    from nextpick_trainer.papers.markdown import as_markdown

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:

        def say(text: str) -> None:
            click.echo(text)
            click.echo(text, file)

        say(introduction + "\n")
        for table in tables:
            say(as_markdown(table))
