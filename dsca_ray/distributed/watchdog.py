"""Ends the embedded Ray's processes when the driver goes, however it goes. Ray's agents would stay for a minute."""

import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watched(processes: Iterable[psutil.Process], scratch: str) -> Iterator[None]:
    """When the block or this process ends, so do `processes` and all that they started, and `scratch` is removed."""
    pids = [str(process.pid) for process in processes]
    with subprocess.Popen([sys.executable, "-P", __file__, scratch, *pids], stdin=subprocess.PIPE) as watchdog:
        try:
            yield
        finally:
            watchdog.communicate(b"\n")  # not just closed: a forked child may hold the pipe open too


def _watch(scratch: str, pids: list[int]) -> None:
    for terminal_signal in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(terminal_signal, signal.SIG_IGN)
    family: set[psutil.Process] = set()  # psutil tells a process from a later one with the same id
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            family.add(psutil.Process(pid))
    ended = False
    while not ended:
        ended = bool(select.select([sys.stdin], [], [], 1)[0])
        family = {process for process in family if process.is_running()}
        ids = {process.pid for process in family}
        family |= {process for process in psutil.process_iter(["ppid"]) if process.info["ppid"] in ids}
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _watch(sys.argv[1], list(map(int, sys.argv[2:])))
