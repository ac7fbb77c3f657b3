"""Extraction without Ray: this process encodes what one child decodes."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache

import numpy as np

from dsca_ray.extraction.decoder import decoded_apart
from dsca_ray.extraction.ledger import Ledger
from dsca_ray.extraction.notes import Chunk
from dsca_ray.extraction.plan import Share
from dsca_ray.extraction.steps import Steps
from dsca_ray.progress import say


def extract_here(ledger: Ledger, steps: Steps, threads: int = 1) -> None:
    @cache
    def encoder() -> Callable[[np.ndarray], np.ndarray]:
        import torch  # not at the top, so that the first decoder works meanwhile

        from dsca_ray.encoders.encoder import load_encoder

        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        gpu = steps.config.resources.device != "cpu" and torch.cuda.is_available()
        return load_encoder(steps.config.encoder, torch.device("cuda" if gpu else "cpu"), steps.config.tiling.patch_px)

    def work_through(shares: list[Share]) -> None:
        with decoded_apart(steps, shares) as decoded:
            encode = encoder()
            for note, patches in decoded:
                if isinstance(note, Chunk) and patches is not None:
                    ledger.encoded(began=time.time())
                    note = steps.encode(encode, note, patches)
                if surveyed := ledger.note(note):
                    ledger.assembled(surveyed, steps.assemble(ledger.open[surveyed.slide_id], surveyed))

    say(f"Extracting {len(ledger.open):,} slide(s) without Ray")
    with ExitStack() as stack:
        work_through([Share(slide) for slide in ledger.open.values()])
        ledger.end_round(isolated=False)
        while ledger.open:
            for slide in list(ledger.open.values()):
                work_through([Share(slide)])
            ledger.end_round(isolated=True)
