"""The files in cluster/ and jobs/, checked without a cloud."""

import os
import shlex
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

ROOT = Path(__file__).parent.parent
START_OPTIONS = {option for parameter in start.params for option in parameter.opts}


def load(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_the_launcher_file():
    config = prepare_config(load("aws.yaml"))
    validate_config(config)
    assert config.get("auth_mode") != "disabled"
    assert not any("pip install" in line for line in config["head_setup_commands"] + config["worker_setup_commands"])
    head, worker = (shlex.split(config[f"{role}_start_ray_commands"][-1]) for role in ("head", "worker"))
    assert {word.partition("=")[0] for word in head + worker if word.startswith("--")} <= START_OPTIONS
    assert "--dashboard-host=127.0.0.1" in head
    groups = [group for name, group in config["available_node_types"].items() if name != "head"]
    for kind in ("CPU", "GPU"):
        most = sum(group["max_workers"] * group["resources"].get(kind, 0) for group in groups)
        assert f"--env DSCA_RAY_MAX_{kind}S={most}" in config["docker"]["run_options"]


def test_the_kuberay_files():
    spec = load("raycluster.yaml")["spec"]
    assert load("rayjob.yaml")["spec"]["rayClusterSpec"] == spec
    assert (spec["rayVersion"], spec["authOptions"]) == (ray.__version__, {"mode": "token"})
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        assert {f"--{key}" for key in group["rayStartParams"]} <= START_OPTIONS
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}} | group["template"]
        kubernetes_validate.validate(pod, "1.32", strict=True)


def test_the_slurm_script_parses_and_keeps_the_token():
    script = ROOT / "cluster/slurm.sbatch"
    subprocess.run(["bash", "-n", script], check=True)
    assert "export RAY_AUTH_TOKEN" in script.read_text()
    assert "0.0.0.0" not in script.read_text()


def test_the_image_copies_files_that_exist():
    lines = (ROOT / "cluster/Dockerfile").read_text().splitlines()
    sources = [source for line in lines if line.startswith("COPY") for source in line.split()[1:-1]]
    assert sources
    assert all((ROOT / source).exists() for source in sources)


@pytest.mark.parametrize("script", sorted(ROOT.glob("jobs/*.sh")), ids=lambda script: script.stem)
def test_a_job_script_passes_its_arguments_whole(script, tmp_path):
    (tmp_path / "ray").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "ray").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.run([script, "s3://b/my $(study).yaml"], env=env, capture_output=True, text=True).stdout
    assert words.splitlines()[:2] == ["job", "submit"]
    assert words.splitlines()[-1] == "s3://b/my $(study).yaml"
