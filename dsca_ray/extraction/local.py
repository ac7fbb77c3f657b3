"""Extraction in this process, for a few slides and no cluster."""

import torch

from dsca_ray.config.study import Config
from dsca_ray.encoders.encoder import load_encoder
from dsca_ray.extraction.job import run_extraction
from dsca_ray.extraction.ledger import Ledger
from dsca_ray.extraction.notes import Chunk
from dsca_ray.extraction.plan import Share
from dsca_ray.extraction.steps import Steps
from dsca_ray.slides.source import SlideSource
from dsca_ray.tokens.folder import SlideStatus, TokenFolder
from dsca_ray.tokens.recipe import Recipe


def extract_here(sources: list[SlideSource], folder: TokenFolder, config: Config) -> list[SlideStatus]:
    return run_extraction(sources, folder, config, _execute)


def _execute(ledger: Ledger, folder: TokenFolder, recipe: Recipe, config: Config) -> None:
    gpu = config.resources.device != "cpu" and torch.cuda.is_available()
    steps = Steps(folder, recipe, config, gpu)
    encoder = load_encoder(config.encoder, torch.device("cuda" if gpu else "cpu"), config.tiling.patch_px)
    while ledger.open:
        for note, patches in steps.decode([Share(slide) for slide in ledger.open.values()]):
            if isinstance(note, Chunk) and patches is not None:
                steps.encode(encoder, note, patches)
            if surveyed := ledger.note(note):
                ledger.assembled(surveyed, steps.assemble(ledger.open[surveyed.slide_id], surveyed))
        ledger.end_round(isolated=True)
    ledger.progress.finish()
