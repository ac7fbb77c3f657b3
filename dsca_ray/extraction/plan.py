"""Which slides still need work, and how that work is dealt out."""

import hashlib
import math
from dataclasses import dataclass

from dsca_ray import storage
from dsca_ray.errors import InputError
from dsca_ray.progress import say
from dsca_ray.slides.source import SlideSource
from dsca_ray.tokens.folder import SlideStatus, Status, TokenFolder, digest

_SLIDES_PER_TASK = 4
_LEAST_SHARE_BYTES = 32 << 20


@dataclass(frozen=True)
class Pending:
    source: SlideSource
    key: str

    def status(self, status: Status, regions: int = 0, reason: str = "") -> SlideStatus:
        source = self.source
        return SlideStatus(source.slide_id, status, regions, reason, source.path, self.key, source.patient_id)


@dataclass(frozen=True)
class Share:
    """The `index`-th of `count` runs of one slide's chunks."""

    slide: Pending
    index: int = 0
    count: int = 1


def _source_key(source: SlideSource) -> str:
    """Sizes rather than dates, so that copying a cohort does not redo it."""
    mask = source.mask
    if mask and storage.exists(mask):
        mask = hashlib.sha256(storage.read_bytes(mask)).hexdigest()
    return f"{source.size}:{digest(source.mpp, mask)}"


def sort_out(sources: list[SlideSource], folder: TokenFolder) -> tuple[list[SlideStatus], list[Pending]]:
    """The slides that are already finished, and the others."""
    slides = [Pending(source, key) for source, key in zip(sources, storage.each(_source_key, sources), strict=True)]
    tables, recorded = folder.tables(), folder.statuses()

    def vouched(slide: Pending, status: str) -> bool:
        record = recorded.get(slide.source.slide_id)
        return record is not None and (record.status, record.source_key) == (status, slide.key)

    # The summary saves opening thousands of tables, but a killed job leaves tables that it does not list.
    infos = folder.infos(s.source.slide_id for s in slides if s.source.slide_id in tables and not vouched(s, "done"))
    finished, pending, outdated = [], [], []
    for slide in slides:
        slide_id = slide.source.slide_id
        if slide_id not in tables and vouched(slide, "empty"):
            finished.append(slide.status("empty", 0, recorded[slide_id].reason))
        elif slide_id not in tables:
            pending.append(slide)
        elif slide_id not in infos or infos[slide_id].source_key == slide.key or not slide.source.size:  # or deleted
            finished.append(slide.status("done", (infos.get(slide_id) or recorded[slide_id]).regions))
        elif infos[slide_id].source != slide.source.path and not infos[slide_id].source_key.startswith(
            f"{slide.source.size}:"
        ):
            raise InputError(
                f"{tables[slide_id].path} was made from {infos[slide_id].source}, which is not the same file as "
                f"{slide.source.path}. Rename one slide, or delete that table."
            )
        else:
            outdated.append(slide)
    for slide in outdated:
        slide_id = slide.source.slide_id
        kept = storage.join(folder.path, "replaced", f"{slide_id}.{digest(infos[slide_id].source_key)}.parquet")
        storage.move(tables[slide_id].path, kept)
        say(f"{slide_id}: its file, µm/px or mask has changed, so it is extracted again. The old table is {kept}")
    return finished, pending + outdated


def deal(slides: list[Pending], decoders: int, *, isolate: bool = False) -> list[list[Share]]:
    """Each task's work, largest slides first.

    A slide larger than a decoder's fair part is split, so that it can use them all. Remote slides go several to a
    task, which downloads the next while it decodes; `isolate` keeps each alone, to find the one that crashes.
    """
    ordered = sorted(slides, key=lambda slide: -slide.source.size)
    fair_part = max(sum(slide.source.size for slide in slides) / decoders, _LEAST_SHARE_BYTES)
    shares = []
    for slide in ordered:
        count = min(max(1, math.ceil(slide.source.size / fair_part)), decoders)
        shares += [Share(slide, index, count) for index in range(count)]
    remote = any(storage.is_remote(slide.source.path) for slide in slides)
    per_task = min(_SLIDES_PER_TASK, max(1, len(shares) // (2 * decoders))) if remote and not isolate else 1
    tasks = math.ceil(len(shares) / per_task)
    return [shares[first::tasks] for first in range(tasks)]
