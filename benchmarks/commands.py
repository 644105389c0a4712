"""Running a command to its end, for its time and its peak memory."""

import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import click

from nextpick.settings import Settings
from tests.servers import environment

NEXTPICK = [sys.executable, "-m", "nextpick"]
# On Linux a child's peak memory starts at its parent's, so a small process stands between.
METER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=open(sys.argv[1], "w"))
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # without a database server's
    peak_mb: float
    output: str


def measured(settings: Settings, *command: object) -> Cost:
    with tempfile.NamedTemporaryFile("r") as report:
        words, began = [*map(str, command)], time.perf_counter()
        metered = [sys.executable, "-S", "-c", METER, report.name, *words]
        done = subprocess.run(metered, env=environment(settings), capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise click.ClickException(f"{' '.join(words)} failed:\n{done.stderr[-2_000:]}")
        cpu_seconds, peak_mb = map(float, report.read().split())
    return Cost(seconds, cpu_seconds, peak_mb, done.stdout)


def nextpick(settings: Settings, *arguments: object) -> Cost:
    return measured(settings, *NEXTPICK, *arguments)
