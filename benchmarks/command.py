"""Time the real command line."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

PROGRAM = Path(sys.executable).with_name("dsca-ray")


def command(*arguments: object, watch: Callable[[psutil.Process], bool] = lambda _: False) -> float:
    """Seconds until `dsca-ray` ends, or until `watch` returns True."""
    started = time.perf_counter()
    with psutil.Popen([PROGRAM, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if watch(process):
                seconds = time.perf_counter() - started
                process.send_signal(signal.SIGINT)
                return seconds
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"dsca-ray {arguments[0]} failed with status {process.returncode}.")
    return time.perf_counter() - started
