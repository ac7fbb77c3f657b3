"""Each patient's mean token: the input of the ridge Cox model, and the measure of how unusual a patient is."""

import io
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from dsca_ray import storage
from dsca_ray.errors import InputError
from dsca_ray.progress import Progress
from dsca_ray.runs.folder import RunFolder
from dsca_ray.tokens.folder import TokenFolder
from dsca_ray.tokens.table import stream_table

_READERS = 4


def mean_tokens(folder: TokenFolder, slides: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """A float32 row per patient: the mean low token, then the mean high token if there are two resolutions."""

    def mean(patient: str) -> np.ndarray:
        low, high, regions, patches = np.zeros(1), np.zeros(1), 0, 0
        for part in (part for slide in sorted(slides[patient]) for part in stream_table(folder.table_path(slide))):
            low, regions = low + part.low.sum(axis=0, dtype=float), regions + len(part.low)
            if part.high is not None:
                high = high + part.high.sum(axis=(0, 1), dtype=float)  # a missing patch's token is zero
                patches += part.high[..., 0].size if part.high_mask is None else int(part.high_mask.sum())
        return np.concatenate([low / regions, high / max(patches, 1) if part.high is not None else []])

    patients, rows = sorted(slides), []
    progress = Progress("Averaging tokens", "patients", len(patients))
    with ThreadPoolExecutor(_READERS) as pool:
        for row in pool.map(mean, patients):
            rows.append(row)
            progress.advance()
    return pd.DataFrame(np.array(rows, np.float32), pd.Index(patients, name="patient_id"))


def tokens_of(run: RunFolder) -> TokenFolder:
    """The run's token folder: where it was at training, or inside the run if both have moved."""
    info, needed = run.info(), {slide for ids in run.cohort().slides.values() for slide in ids}
    recorded = run.config().tokens or run.file("tokens")
    for folder in map(TokenFolder, (recorded, run.file("tokens"))):
        if needed <= folder.tables().keys() and not info.recipe.differences(folder.recipe()):
            return folder
    raise InputError(f"{recorded} no longer holds the tokens that {run.path} was trained on.")


def kept_mean_tokens(run: RunFolder) -> pd.DataFrame:
    """The mean tokens of a run's patients. They are kept in the run, which then needs its token folder no more."""
    path, key = run.file("cohort", "mean-tokens.parquet"), run.info().key
    if storage.exists(path):
        kept = pd.read_parquet(io.BytesIO(storage.read_bytes(path)))
        if kept.attrs == _stamp(key):
            return pd.DataFrame(np.stack(kept["token"]), kept.index)
    means = mean_tokens(tokens_of(run), run.cohort().slides)
    kept = pd.DataFrame({"token": list(means.to_numpy())}, means.index)
    kept.attrs = _stamp(key)
    storage.write_bytes(path, kept.to_parquet())
    return means


def _stamp(key: str) -> dict[str, object]:
    return {"format_version": 1, "run_key": key}
