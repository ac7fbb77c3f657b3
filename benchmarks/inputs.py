"""How the readers scale, on synthetic tables, file names and features: `python -m benchmarks.inputs`."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch

from dsca_ray.cohort.load import load_cohort
from dsca_ray.cohort.splits import make_folds
from dsca_ray.config.cohort import CohortSettings, SplitSettings
from dsca_ray.features.geometry import cell_corners
from dsca_ray.slides.discovery import find_slides
from dsca_ray.stages.features import import_features


def report(label: str, work: Callable[[], object]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    print(f"{label:<60}{time.perf_counter() - wall:>8.2f}{time.process_time() - cpu:>8.2f}")


def tables(folder: Path, count: int) -> None:
    random, ids = np.random.default_rng(0), [f"p{k:06}" for k in range(count)]
    table = pd.DataFrame(
        {"patient_id": ids, "time": random.exponential(900, count), "event": np.arange(count) % 3 // 2}
    )
    table.assign(slide_id=ids).to_csv(folder / "labels.csv", index=False)
    table.assign(fold=np.arange(count) % 5).to_csv(folder / "splits.csv", index=False)
    for one in ids:
        (folder / "slides" / one).mkdir(parents=True)
        (folder / "slides" / one / f"{one}.svs").touch()
    pd.DataFrame({"path": [f"slides/{one}/{one}.svs" for one in ids]}).to_csv(folder / "manifest.csv", index=False)

    def study(splits: SplitSettings) -> None:
        make_folds(load_cohort(str(folder / "labels.csv"), CohortSettings(), dict.fromkeys(ids)), splits, 0)

    report(f"Table and generated folds, {count:,} patients", lambda: study(SplitSettings()))
    report(f"Table and given folds, {count:,} patients", lambda: study(SplitSettings(file=str(folder / "splits.csv"))))
    report(f"Finding {count:,} slides, a folder each", lambda: find_slides(str(folder / "slides")))
    report(f"Finding {count:,} slides by manifest", lambda: find_slides(str(folder / "manifest.csv")))


def features(folder: Path, bags: int = 2000, pairs: int = 10) -> None:
    for name in ("bags", "paired/low", "paired/high"):
        (folder / name).mkdir(parents=True)
    for index in range(bags):
        torch.save(torch.randn(40, 192), folder / "bags" / f"{index}.pt")
    regions = cell_corners(np.zeros((1, 2)), 1024, 20)[0]
    cells = np.random.default_rng(0).permutation(cell_corners(regions, 256, 4).reshape(-1, 2))
    for index in range(pairs):
        for name, xy in (("low", regions), ("high", cells)):
            with h5py.File(folder / "paired" / name / f"{index}.h5", "w") as file:
                file["coords"], file["features"] = xy, torch.randn(len(xy), 1024).numpy()
    for label in (f"Import of {bags:,} bags of 40 × 192", "The same again"):
        report(label, lambda: import_features(folder / "bags", folder / "tokens"))
    report(
        f"Import and pairing of {pairs} slides of 400 + 6,400 × 1,024",
        lambda: import_features(folder / "paired", folder / "paired tokens"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[10_000, 40_000])
    print(f"{'Seconds':<60}{'wall':>8}{'CPU':>8}")
    for count in parser.parse_args().patients:
        with tempfile.TemporaryDirectory() as folder:
            tables(Path(folder), count)
    with tempfile.TemporaryDirectory() as folder:
        features(Path(folder))


if __name__ == "__main__":
    main()
