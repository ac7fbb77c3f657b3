"""Patients' bags, memory-mapped from a cache that all folds and trials on a node share."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dsca_ray import storage
from dsca_ray.cache import NodeCache
from dsca_ray.errors import InputError
from dsca_ray.models.interface import Bag, TokenShape
from dsca_ray.tokens.folder import TokenFolder, digest
from dsca_ray.tokens.recipe import Recipe
from dsca_ray.tokens.table import read_table

MAX_REGIONS_PER_PATIENT = 200_000

_CACHE_LAYOUT = 1


def token_shape(recipe: Recipe) -> TokenShape:
    return TokenShape(recipe.width, recipe.ratio, recipe.positions)


@dataclass(frozen=True)
class _Slide:
    path: str
    regions: int
    region_px: float | None


@dataclass(frozen=True)
class BagSource:
    """Where the bags of some patients are. Small, so that it can be sent to a worker."""

    recipe: Recipe
    patients: dict[str, tuple[_Slide, ...]]
    masked: bool
    key: str  # changes when a table is rewritten or a patient's slides change
    cache: NodeCache

    @staticmethod
    def of(folder: TokenFolder, slides: Mapping[str, Sequence[str]], cache: NodeCache) -> "BagSource":
        """`slides` gives each patient's slide ids."""
        ordered = {patient: sorted(slides[patient]) for patient in sorted(slides)}
        infos = folder.infos(slide for ids in ordered.values() for slide in ids)
        patients = {
            patient: tuple(_Slide(folder.table_path(i), infos[i].regions, infos[i].region_px) for i in ids)
            for patient, ids in ordered.items()
        }
        for patient, own in patients.items():
            if (regions := sum(slide.regions for slide in own)) > MAX_REGIONS_PER_PATIENT:
                raise InputError(
                    f"{folder.path}: patient {patient} has {regions:,} regions; the limit is "
                    f"{MAX_REGIONS_PER_PATIENT:,}. Check that these slides are one patient's, and their µm per pixel."
                )
        files = folder.tables()
        key = digest(_CACHE_LAYOUT, ordered, [(files[slide].size, files[slide].stamp) for slide in infos])
        masked = any(info.masked for info in infos.values())
        return BagSource(next(iter(infos.values())).recipe, patients, masked, key, cache)

    @property
    def shape(self) -> TokenShape:
        return token_shape(self.recipe)

    @property
    def first_table(self) -> str:
        return next(iter(self.patients.values()))[0].path

    @property
    def folder(self) -> Path:
        """Of the mapped tokens on this node. What is put there while they are open is evicted with them."""
        return self.cache.root / self.key

    def regions(self, patient: str) -> int:
        return sum(slide.regions for slide in self.patients[patient])

    def read(self, patient: str) -> Bag:
        """One bag straight from its tables, for a single pass that would not repay the cache."""
        return _bag({name: torch.tensor(values) for name, values in self._arrays(patient).items()})

    @contextmanager
    def open(self) -> Iterator[Mapping[str, Bag]]:
        """Every patient's bag, with float16 tokens that are paged in as they are used."""
        columns = self._columns()
        total = sum(map(self.regions, self.patients))
        size = total * sum(np.dtype(dtype).itemsize * int(np.prod(shape)) for dtype, shape in columns.values())
        with self.cache.entry(self.key, size, self._fill) as folder:
            # Copy-on-write, because torch wants writable memory; nothing writes.
            mapped = {
                name: np.memmap(folder / name, dtype, "c", shape=(total, *shape)).view(np.ndarray)
                for name, (dtype, shape) in columns.items()
            }
            bags, start = {}, 0
            for patient in self.patients:
                rows = slice(start, start + self.regions(patient))
                bags[patient] = _bag({name: torch.from_numpy(values[rows]) for name, values in mapped.items()})
                start = rows.stop
            yield bags

    def _columns(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        width, patches = self.recipe.width, (self.recipe.ratio or 0) ** 2
        columns: dict[str, tuple[str, tuple[int, ...]]] = {"low": ("float16", (width,)), "slide": ("int64", ())}
        if patches:
            columns["high"] = ("float16", (patches, width))
        if self.masked:
            columns["high_mask"] = ("bool", (patches,))
        if self.recipe.positions:
            columns |= {"grid": ("int64", (2,)), "xy": ("float32", (2,))}
        return columns

    def _arrays(self, patient: str) -> dict[str, np.ndarray]:
        slides, first_column = [], 0
        for index, slide in enumerate(self.patients[patient]):
            tokens = read_table(slide.path)
            if len(tokens.low) != slide.regions:
                raise InputError(f"{slide.path} changed while it was being used. Run the command again.")
            arrays = {"low": tokens.low, "slide": np.full(slide.regions, index)}
            if tokens.high is not None:
                complete = np.ones(tokens.high.shape[:2], bool)
                arrays |= {"high": tokens.high, "high_mask": complete if tokens.high_mask is None else tokens.high_mask}
            if tokens.xy is not None:
                grid = np.stack([np.unique(axis, return_inverse=True)[1] for axis in tokens.xy.T], axis=1)
                grid[:, 0] += first_column
                first_column = grid[:, 0].max() + 1
                arrays |= {"grid": grid, "xy": tokens.xy / (slide.region_px or 1)}
            slides.append(arrays)
        return {
            name: np.concatenate([arrays[name] for arrays in slides], dtype=dtype)
            for name, (dtype, _) in self._columns().items()
        }

    def _fill(self, folder: Path) -> None:
        ahead = 8 if storage.is_remote(self.first_table) else 2
        with ExitStack() as stack:
            files = {name: stack.enter_context(open(folder / name, "wb")) for name in self._columns()}
            pool = stack.enter_context(ThreadPoolExecutor(ahead))
            patients = list(self.patients)
            reading = deque(pool.submit(self._arrays, patient) for patient in patients[:ahead])
            for upcoming in range(ahead, len(patients) + ahead):
                for name, values in reading.popleft().result().items():
                    files[name].write(values.data)
                if upcoming < len(patients):
                    reading.append(pool.submit(self._arrays, patients[upcoming]))


def _bag(tensors: dict[str, torch.Tensor]) -> Bag:
    mask = tensors.pop("high_mask", None)
    return Bag(**tensors, high_mask=None if mask is None or mask.all() else mask, prepared={})
