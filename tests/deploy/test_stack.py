"""The compose file's own commands and environment, as local processes on real servers."""

import contextlib
import json
import math
import re
import subprocess
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml
from psycopg import sql

from tests.deploy.compose import ROOT, LocalStack, read_compose
from tests.servers import HOST, Postgres, Redis, Web, eventually, program

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/dashboards/nextpick.json"


@contextlib.contextmanager
def stores_up(folder):
    services = read_compose("docker-compose.yml", profile="demo", NEXTPICK_TRAIN_EVERY="1s")
    services = services["services"]
    with Postgres() as postgres, Redis(*services["redis"]["command"][1:]) as redis:
        ports = {"postgres:5432": postgres.port, "redis:6379": redis.port}
        stack = LocalStack(services, folder, ports)
        stack.run("passwords")
        env = stack.environment("postgres")
        password = Path(env["POSTGRES_PASSWORD_FILE"]).read_text()
        with psycopg.connect(postgres.url(), autocommit=True) as server:  # as the image would
            server.execute(f"CREATE DATABASE {env['POSTGRES_DB']}")
            change = sql.SQL("ALTER ROLE {} PASSWORD {}")
            server.execute(change.format(sql.Identifier(env["POSTGRES_USER"]), password))
        assert stack.is_healthy("postgres", 5432, postgres.port)
        assert stack.is_healthy("redis", 6379, redis.port)
        stack.run("passwords")  # a second `up` must keep the first one's
        stack.run("migrate")
        yield stack


def prometheus_for(service, folder):
    config = yaml.safe_load(ALERTS.with_name("prometheus.yml").read_text())
    [job] = config["scrape_configs"]
    [found] = job.pop("dns_sd_configs")
    assert (found["names"], found["port"]) == (["service"], 8000)
    job["static_configs"] = [{"targets": [f"{HOST}:{service.port}"]}]
    config["global"] = dict.fromkeys(config["global"], "1s")
    config["rule_files"] = [str(ALERTS.with_name(name)) for name in config["rule_files"]]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [program("prometheus", "apt install prometheus"), "--storage.tsdb.path=data"]
    command += [f"--config.file={folder}/prometheus.yml", f"--web.listen-address={HOST}:{{port}}"]
    return Web(command, "/-/ready")


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """The stack, with its trainer yet to start: (stack, service, client, prometheus)."""
    folder = tmp_path_factory.mktemp("stack")
    with (
        stores_up(folder) as stack,
        stack.web("service", 8000) as service,
        prometheus_for(service, folder) as prometheus,
    ):
        key = (folder / "volumes/home/api-key").read_text().strip()
        with httpx.Client(base_url=service.url, headers={"X-API-Key": key}, timeout=30) as client:
            assert client.post("/recommend", json={}).json()["items"] == []
            stack.run("demo")
            eventually(lambda: recommend(client)["model_version"], seconds=120)
            yield stack, service, client, prometheus


def recommend(client):
    return client.post("/recommend", json={"user_id": "u1"}).raise_for_status().json()


def post_event(client, behavior="view"):
    event = {"user_id": "u1", "item_id": "i1", "behavior": behavior}
    return client.post("/events", json={"events": [event]}).raise_for_status()


def test_the_demo_profile_fills_a_healthy_stack_that_serves_personal_lists(up):
    stack, service, client, prometheus = up
    answer = recommend(client)
    assert (answer["strategy"], answer["degraded"], len(answer["items"])) == ("personal", False, 10)
    assert stack.is_healthy("service", 8000, service.port)
    assert not stack.is_healthy("service", 8000, prometheus.port)


def test_prometheus_has_data_for_every_panel_and_every_alert(up):
    _, _, client, prometheus = up

    def ask(query):
        parameters = {"query": query.replace("$__rate_interval", "1m")}
        answer = httpx.get(f"{prometheus.url}/api/v1/query", params=parameters).json()
        assert answer["status"] == "success", answer
        return [row for row in answer["data"]["result"] if math.isfinite(float(row["value"][1]))]

    panels = json.loads(DASHBOARD.read_text())["panels"]
    waiting = {target["expr"] for panel in panels for target in panel["targets"]}
    # Label values of faults cannot show on a healthy service.
    selectors = re.findall(r"\bnextpick_\w+(?:{[^}]*})?", ALERTS.read_text())
    waiting |= {re.sub(r'{.*"(5\.\.|refused|none)"}', "", selector) for selector in selectors}

    def all_are_answered():
        post_event(client)
        post_event(client, behavior="")
        recommend(client)
        waiting.difference_update([query for query in waiting if ask(query)])
        return not waiting

    with contextlib.suppress(TimeoutError):
        eventually(all_are_answered, seconds=60)
    assert waiting == set()
    assert not ask('ALERTS{alertstate="firing"}')


def test_the_trainer_learns_from_posted_events_and_the_service_takes_its_model(tmp_path):
    events = [
        {"user_id": f"u{user}", "item_id": f"i{(user + step) % 12}", "behavior": "purchase"}
        for step in range(4)
        for user in range(20)
    ]
    with stores_up(tmp_path) as stack, stack.web("service", 8000) as service:
        key = (tmp_path / "volumes/home/api-key").read_text().strip()
        env = stack.environment("trainer")
        with (
            httpx.Client(base_url=service.url, headers={"X-API-Key": key}, timeout=30) as client,
            subprocess.Popen(stack.command("trainer"), env=env) as trainer,
        ):
            try:
                client.post("/events", json={"events": events}).raise_for_status()
                eventually(lambda: recommend(client)["model_version"], seconds=180)
                assert trainer.poll() is None
            finally:
                trainer.kill()
