"""What `./run` asks pip for. The interpreter is a stand-in that logs, so nothing is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PYTHON = """#!/bin/sh
echo "$*" >>"$CALLS"
case "$*" in
"-m venv "*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
*--no-index*) [ "$TORCH" = on-disk ] ;;
*--index-url*) [ "$TORCH" = online ] ;;
esac
"""


@pytest.fixture
def run(tmp_path):
    checkout, programs, calls = tmp_path / "a checkout", tmp_path / "bin", tmp_path / "calls"
    checkout.mkdir()
    programs.mkdir()
    for name in ("run", "pyproject.toml"):
        shutil.copy(Path(__file__).parents[1] / name, checkout)
    for name, text in {
        "python3": PYTHON,
        "uname": '#!/bin/sh\n[ "$1" = -s ] && echo Linux || echo x86_64',
        "nvidia-smi": '#!/bin/sh\necho "$GPUS"',
    }.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)

    def run(*arguments, torch="online", gpus="No devices were found"):
        calls.write_text("")
        env = {"PATH": f"{programs}:{os.defpath}", "CALLS": calls, "TORCH": torch, "GPUS": gpus}
        done = subprocess.run([checkout / "run", *arguments], env=env, capture_output=True)
        return done, calls.read_text().splitlines()

    return run


@pytest.mark.parametrize("torch", ["online", "on-disk"])
def test_without_a_gpu_only_the_cpu_build_of_torch_is_asked_for(run, torch):
    done, calls = run("demo", "--port", "9", torch=torch)
    installs = [call for call in calls if "pip install" in call]
    assert (done.returncode, done.stdout) == (0, b"")
    assert all(call.endswith("+cpu") for call in installs) and "[cpu]" in installs[-1]
    assert calls[-1] == "-m nextpick demo --port 9"


def test_if_the_cpu_build_is_out_of_reach_it_stops_and_says_what_to_do(run):
    done, calls = run("demo", torch="nowhere")
    assert done.returncode == 1 and b"PIP_FIND_LINKS" in done.stderr
    assert not any("--editable" in call for call in calls)
    assert any("--editable" in call for call in run("demo")[1])


def test_with_a_gpu_the_gpu_extra_is_installed(run):
    _, calls = run("test", "-k", "slow", gpus="GPU 0: NVIDIA H100")
    assert calls[-2].endswith("[gpu,dev]") and calls[-1] == "-m pytest -k slow"


def test_it_installs_again_only_for_new_dependencies(run, tmp_path):
    run("test")
    assert run("serve")[1] == ["-m nextpick serve"]
    (tmp_path / "a checkout/pyproject.toml").write_text("# changed")
    assert any("--editable" in call for call in run("serve")[1])
