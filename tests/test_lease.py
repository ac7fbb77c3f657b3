import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dsca_ray import lease as leases
from dsca_ray import storage
from dsca_ray.lease import lease


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(leases, "EXPIRE_SECONDS", 1)


def test_writers_take_turns(anywhere):
    steps = []

    def write(_):
        with lease(anywhere):
            steps.append("in")
            time.sleep(0.2)
            steps.append("out")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    assert steps == ["in", "out"] * 3
    assert storage.list_files(anywhere) == []


@pytest.mark.parametrize("host", [socket.gethostname(), "another-host"])
def test_a_dead_jobs_lease_is_taken_over(tmp_path, host):
    dead = subprocess.Popen([sys.executable, "-c", ""])
    dead.wait()
    (tmp_path / ".lease").write_text(f"{host} {dead.pid} old")
    with lease(str(tmp_path)):
        assert "old" not in (tmp_path / ".lease").read_text()
