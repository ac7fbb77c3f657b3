"""Decoding in a child process: it overlaps with encoding, and a slide that crashes it takes nothing else along."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from dsca_ray.errors import DscaError
from dsca_ray.extraction.notes import Note
from dsca_ray.extraction.plan import Share
from dsca_ray.extraction.steps import Steps

Decoded = Iterator[tuple[Note, np.ndarray | None]]


@contextmanager
def decoded_apart(steps: Steps, shares: list[Share]) -> Iterator[Decoded]:
    """What `steps.decode` yields, ending early if it crashes. The work starts at once and stays one chunk ahead."""
    with tempfile.TemporaryFile() as work:
        pickle.dump((steps, shares), work)
        work.seek(0)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=work,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent
        ) as child:
            assert child.stdout
            try:
                yield _received(child.stdout)
            finally:
                child.kill()


def _received(pipe: IO[bytes]) -> Decoded:
    with suppress(EOFError, pickle.UnpicklingError):
        while not isinstance(message := pickle.load(pipe), DscaError):
            yield message
        raise message


def _decode() -> None:
    steps, shares = pickle.load(sys.stdin.buffer)
    with open(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # what a library prints must not mix with the messages
        try:
            for message in steps.decode(shares):
                pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
                pipe.flush()
        except DscaError as error:
            pickle.dump(error, pipe)


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the parent is gone
        _decode()
