"""Every scenario over HTTP, beside an empty FastAPI route on the same core. Needs wrk and Linux.

python -m benchmarks.serving --home HOME [--filter JSON]

HOME is a trained, embedded home, and is copied. Requests name its own users and items.
"""

import dataclasses
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
from fastapi import FastAPI, Response
from pydantic import BaseModel

from nextpick.keys import admin_key
from nextpick.settings import Settings
from tests.servers import Web, environment

ACTIVE_USERS = 2_000
REQUESTS = 20_000
ROUNDS = 3
LOAD = """
local requests, sent = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    local path, body = line:match("(%S+) (.*)")
    requests[#requests + 1] = wrk.format("POST", path, nil, body)
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary, latency)
  local rate, errors = summary.requests / summary.duration * 1e6, summary.errors
  print(rate, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
        errors.status + errors.timeout + errors.read)
end
"""

empty = FastAPI()


class Asked(BaseModel):
    user_id: str
    item_ids: list[str]


@empty.post("/recommend")
async def answer_a_constant(asked: Asked) -> Response:
    return Response(b'{"items": []}', media_type="application/json")


@dataclasses.dataclass
class Workload:
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    connections: int = 16
    clicks: bool = False  # a list follows each event, and the pair counts as one

    def write(self, path: Path, users: list[str], items: list[str]) -> None:
        rng, lines = random.Random(0), []
        for _ in range(REQUESTS):
            user = {"user_id": rng.choice(users)}
            if self.clicks:
                event = user | {"item_id": rng.choice(items), "behavior": "view"}
                lines.append(f"/events {json.dumps({'events': [event]})}")
            request = user | {"item_ids": [rng.choice(items)]} | self.fields
            lines.append(f"/recommend {json.dumps(request)}")
        path.write_text("\n".join(lines))


@click.command()
@click.option("--home", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--filter", "conditions", type=json.loads, help="Also time lists with this filter.")
@click.option("--seconds", default=3, show_default=True, help="Of each workload in each round.")
def main(home: Path, conditions: dict[str, Any] | None, seconds: int) -> None:
    scenarios = "similar", "bought_together", "trending", "buy_again", "up_next"
    workloads = {"empty route": Workload(), "for_you": Workload()}
    workloads |= {"for_you, one connection": Workload(connections=1)}
    workloads |= {"for_you, filtered": Workload({"filter": conditions})} if conditions else {}
    workloads |= {"for_you, 100 items": Workload({"count": 100})}
    workloads |= {name: Workload({"scenario": name}) for name in scenarios}
    workloads |= {"a click, then for_you": Workload(clicks=True)}
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(shutil.copytree(home, Path(scratch, "home")))
        with sqlite3.connect(settings.home / "nextpick.db") as store:
            some_users = "SELECT DISTINCT user_id FROM events WHERE user_id NOTNULL LIMIT ?"
            users = [name for (name,) in store.execute(some_users, [ACTIVE_USERS])]
            items = [name for (name,) in store.execute("SELECT item_id FROM items")]
        rounds = measure(workloads, settings, users, items, seconds)
    click.echo("| request | a second | p50 ms | p99 ms | of the empty route |\n" + "|---" * 5 + "|")
    for name in workloads:
        rate, p50, p99 = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
        share = statistics.median(each[name][0] / each["empty route"][0] for each in rounds)
        click.echo(f"| {name} | {rate:,.0f} | {p50:.2f} | {p99:.2f} | {share:.0%} |")


def measure(
    workloads: dict[str, Workload],
    settings: Settings,
    users: list[str],
    items: list[str],
    seconds: int,
) -> list[dict[str, tuple[float, float, float]]]:
    script, requests = settings.home / "load.lua", settings.home / "requests"
    script.write_text(LOAD)

    def load(server: Web, workload: Workload) -> tuple[float, float, float]:
        workload.write(requests, users, items)
        command = ["wrk", "-t1", f"-c{workload.connections}", f"-d{seconds}s", "-s", str(script)]
        command += [
            "-H",
            f"X-API-Key: {admin_key(settings)}",
            "-H",
            "Content-Type: application/json",
        ]
        output = subprocess.check_output([*command, server.url, "--", str(requests)], text=True)
        rate, p50, p99, failures = map(float, output.splitlines()[-1].split())
        if failures:
            raise click.ClickException(f"{failures:.0f} requests failed: {workload}")
        return rate / (1 + workload.clicks), p50, p99

    root, cores = str(Path(__file__).parents[1]), sorted(os.sched_getaffinity(0))
    uvicorn = "uvicorn", "benchmarks.serving:empty", "--no-access-log", "--app-dir", root
    os.sched_setaffinity(0, cores[:1])  # the servers inherit this core, and wrk the last
    with (
        Web([sys.executable, "-m", *uvicorn, "--port", "{port}"], "/openapi.json") as floor,
        Web(
            [sys.executable, "-m", "nextpick", "serve", "--port", "{port}"],
            "/health/ready",
            environment(settings),
        ) as service,
    ):
        os.sched_setaffinity(0, cores[-1:])
        load(service, workloads["for_you"])  # fills the visitor cache
        return [
            {n: load(floor if n == "empty route" else service, w) for n, w in workloads.items()}
            for _ in range(ROUNDS)
        ]


if __name__ == "__main__":
    main()
