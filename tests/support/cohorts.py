"""Small synthetic token sets, and comparisons of token sets."""

import numpy as np
import pandas as pd

from dsca_ray.config.load import load_config
from dsca_ray.extraction.job import run_extraction
from dsca_ray.extraction.local import extract_here
from dsca_ray.slides.discovery import find_slides
from dsca_ray.tokens.folder import TokenFolder
from dsca_ray.tokens.recipe import Recipe
from dsca_ray.tokens.table import TableInfo, Tokens, read_table, write_table

RECIPE = Recipe(encoder="synthetic", width=16, ratio=2, positions=True)


def write_slide(folder, slide_id, xy, rng, shift=0.0, recipe=RECIPE):
    values = (rng.normal(size=(len(xy), 1 + recipe.ratio**2, recipe.width)) + shift).astype(np.float16)
    tokens = Tokens(values[:, 0], values[:, 1:], np.array(xy))
    info = TableInfo(slide_id=slide_id, regions=len(xy), recipe=recipe, region_px=512)
    write_table(folder.table_path(slide_id), info, [tokens])
    return tokens


def token_cohort(path, patients=60, seed=0):
    """`path`/tokens and `path`/labels.csv, with tokens that carry the risk."""
    rng, folder, rows = np.random.default_rng(seed), TokenFolder(str(path / "tokens")), []
    for index in range(patients):
        risk = rng.normal()
        xy = [(512 * (cell % 3), 512 * (cell // 3)) for cell in range(rng.integers(1, 9))]
        write_slide(folder, f"s{index:05}", xy, rng, risk)
        rows.append(
            (f"s{index:05}", f"p{index:05}", round(500 * np.exp(0.4 * rng.normal() - risk), 1), int(index % 4 > 0))
        )
    pd.DataFrame(rows, columns=["slide_id", "patient_id", "time", "event"]).to_csv(path / "labels.csv", index=False)
    return path


def extract_without_ray(slides, out, settings=None, mpp=None):
    sources = find_slides(str(slides), mpp=mpp)
    return run_extraction(sources, TokenFolder(str(out)), load_config(settings), extract_here)


def assert_same_tokens(first, second):
    first, second = (TokenFolder(str(path)).tables() for path in (first, second))
    assert first
    assert first.keys() == second.keys()
    for slide_id in first:
        one, other = read_table(first[slide_id].path), read_table(second[slide_id].path)
        for column in ("xy", "low", "high"):
            np.testing.assert_array_equal(getattr(one, column), getattr(other, column))
