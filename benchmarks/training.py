"""How training grows with the log, and what a warm start saves.

python -m benchmarks.training growth
python -m benchmarks.training largest [--keep HOME]
python -m benchmarks.training warm EVENTS.csv [--items ITEMS.csv] [--target NAME]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd

from benchmarks.commands import measured, nextpick
from benchmarks.shops import LARGEST, MORE_EVENTS, write_files
from nextpick.settings import Settings

EPOCH = """
import sys, numpy
from nextpick_trainer.data.dataset import build_dataset
from nextpick_trainer.devices.timing import epoch_seconds
from nextpick_trainer.demo.synthetic import synthetic_events
def epoch(events):
    log = build_dataset(synthetic_events(events // 20, numpy.full(events // 40, 40))).log
    return epoch_seconds(log, "cpu")
epoch(4_000)
print(*epoch(int(sys.argv[1])))
"""


@click.group()
def main() -> None: ...


@main.command()
@click.option("--events", default=500_000, show_default=True, help="Of the smaller log.")
def growth(events: int) -> None:
    """One epoch of each model. Users and items grow with the events."""
    click.echo("| events | GRU s | MBCCL s | peak MB |\n" + "|--:" * 4 + "|")
    for count in events, 10 * events:
        cost = measured(Settings(Path()), sys.executable, "-c", EPOCH, count)
        gru, mbccl = map(float, cost.output.split())
        click.echo(f"| {count:,} | {gru:.1f} | {mbccl:.1f} | {cost.peak_mb:,.0f} |")


@main.command()
@click.option("--users", default=LARGEST.users, show_default=True, help="With 20 events each.")
@click.option("--time-limit", default=LARGEST.time_limit, show_default=True)
@click.option("--keep", type=Path, help="Keep the imported shop here, and reuse it.")
def largest(users: int, time_limit: int, keep: Path | None) -> None:
    """Imports and trains 100 million events of 5 million visitors on 200,000 items."""
    click.echo("| command | seconds | CPU seconds | peak MB |\n|---" + "|--:" * 3 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(keep or Path(scratch, "home"))
        commands: list[tuple[object, ...]] = [("train", "--afresh", "--time-limit", time_limit)]
        if not settings.home.exists():
            events, _, items = write_files(Path(scratch), LARGEST._replace(users=users), more=0)
            commands.insert(0, ("import", "--events", events, "--items", items))
        for command in commands:
            cost = nextpick(settings, *command)
            figures = f"{cost.seconds:.0f} | {cost.cpu_seconds:.0f} | {cost.peak_mb:,.0f}"
            click.echo(f"| {command[0]} | {figures} |")
    click.echo(cost.output)  # it says if the memory held only a part of the log


@main.command()
@click.argument("events", type=Path)
@click.option("--items", type=Path)
@click.option("--target", default="purchase", show_default=True)
@click.option("--keep", type=Path, help="Keep the homes here.")
def warm(events: Path, items: Path | None, target: str, keep: Path | None) -> None:
    """Lists are scored on each user's last new purchase, which is withheld with all after it."""
    log, wanted = _leave_last_out(pd.read_csv(events, dtype=str), target)
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        earlier, warmed, afresh = (Settings(folder / name) for name in ("old", "warm", "afresh"))
        cut = round(len(log) / (1 + MORE_EVENTS))
        log[:cut].to_csv(folder / "old.csv", index=False)
        log[cut:].to_csv(folder / "new.csv", index=False)
        catalogue = ("--items", items) if items else ()
        nextpick(earlier, "import", "--events", folder / "old.csv", *catalogue)
        nextpick(earlier, "train", "--target", target)
        nextpick(earlier, "import", "--events", folder / "new.csv")
        click.echo(f"| not retrained | | NDCG@10 {_ndcg(earlier, wanted):.4f} |")
        for settings, flags in (warmed, ()), (afresh, ("--afresh",)):
            shutil.copytree(earlier.home, settings.home)
            cost = nextpick(settings, "train", "--target", target, *flags)
            started, *_, outcome = cost.output.splitlines()
            figures = f"{cost.seconds:.1f} s | NDCG@10 {_ndcg(settings, wanted):.4f}"
            click.echo(f"| {started} {outcome} | {figures} |")


def _leave_last_out(log: pd.DataFrame, target: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    log = log.iloc[log["timestamp"].astype(float).argsort(kind="stable")].reset_index(drop=True)
    bought = log[log["behavior"] == target].drop_duplicates(["user_id", "item_id"])
    wanted = bought.groupby("user_id").tail(1)
    ends = log["user_id"].map(pd.Series(wanted.index, wanted["user_id"])).fillna(len(log))
    return log[log.index < ends], wanted


def _ndcg(settings: Settings, wanted: pd.DataFrame) -> float:
    nextpick(settings, "export", "--out", settings.home / "lists.parquet")
    lists = pd.read_parquet(settings.home / "lists.parquet")
    hits = lists.merge(wanted, on=["user_id", "item_id"])
    return (1 / np.log2(hits["rank"] + 1)).sum() / lists["user_id"].nunique()


if __name__ == "__main__":
    main()
