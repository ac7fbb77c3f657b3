"""Keeps count of every slide's chunks, so that none is lost or cut short without notice."""

import math
import time
from collections import Counter, defaultdict

from dsca_ray.extraction.notes import Chunk, Failed, Note, Setback, Surveyed
from dsca_ray.extraction.plan import Pending
from dsca_ray.progress import Progress, say
from dsca_ray.tokens.folder import SlideStatus

_FRUITLESS_ATTEMPTS = 2


class Ledger:
    def __init__(self, slides: list[Pending]) -> None:
        self.open = {slide.source.slide_id: slide for slide in slides}
        self.statuses: list[SlideStatus] = []
        self.patches = 0
        self.chunks_by_node: dict[str, Counter[str]] = {"decode": Counter(), "encode": Counter()}
        self.seconds = 0.0  # from the first chunk's encoding to the latest slide's end
        self._began = math.inf
        self.progress = Progress("Extraction", "slides", len(slides))
        self._surveys: dict[str, Surveyed] = {}
        self._parts: dict[str, set[str]] = defaultdict(set)
        self._shown: dict[str, float] = defaultdict(float)
        self._setbacks: dict[str, str] = {}
        self._advanced: set[str] = set()
        self._fruitless: Counter[str] = Counter()

    def encoded(self, began: float, decoded_on: str = "local", encoded_on: str = "local") -> None:
        self._began = min(self._began, began)
        self.chunks_by_node["decode"][decoded_on] += 1
        self.chunks_by_node["encode"][encoded_on] += 1

    def note(self, note: Note) -> Surveyed | None:
        """Take a note in any order. Returns the slide's survey once all its parts are there to assemble."""
        slide_id = note.slide_id
        if slide_id not in self.open:
            return None
        if isinstance(note, Failed):
            self._close(self.open[slide_id].status("failed", reason=note.reason))
            return None
        if isinstance(note, Setback):
            self._setbacks[slide_id] = note.error
            return None
        if isinstance(note, Chunk):
            self._parts[slide_id].add(note.part)
            self.patches += note.patches
            if note.patches:
                self._advanced.add(slide_id)
        elif note.parts:
            self._surveys[slide_id] = note
        else:
            reason = "No tissue was found. Look at its QC thumbnail; lower tiling.min_tissue or give a mask."
            self._close(self.open[slide_id].status("empty", reason=reason))
            return None

        if (surveyed := self._surveys.get(slide_id)) is None:
            return None
        self._show(slide_id, len(self._parts[slide_id]) / len(surveyed.parts))
        return self._surveys.pop(slide_id) if len(self._parts[slide_id]) == len(surveyed.parts) else None

    def assembled(self, surveyed: Surveyed, failure: Failed | Setback | None) -> None:
        if failure:
            self.note(failure)
        elif surveyed.slide_id in self.open:
            self._close(self.open[surveyed.slide_id].status("done", surveyed.info.regions))

    def end_round(self, *, isolated: bool) -> None:
        """Give up on slides that, with a task to themselves, keep dying without getting further."""
        if isolated:
            self._fruitless.update(self.open.keys() - self._advanced)
        for slide_id, slide in list(self.open.items()):
            if self._fruitless[slide_id] >= _FRUITLESS_ATTEMPTS:
                cause = self._setbacks.get(slide_id, "a crash of its worker")
                remedy = "If other slides work, this file is probably damaged: copy or export it again."
                self.note(Failed(slide_id, f"{slide.source.path}: every attempt ended in {cause}. {remedy}"))
        for record in (self._advanced, self._surveys, self._parts):
            record.clear()

    def _show(self, slide_id: str, fraction: float) -> None:
        self.progress.advance(fraction - self._shown[slide_id], f"({self.patches:,} patches)")
        self._shown[slide_id] = fraction

    def _close(self, status: SlideStatus) -> None:
        self._show(status.slide_id, 1)
        self.seconds = max(time.time() - self._began, 0)
        for record in (self.open, self._surveys, self._parts):
            record.pop(status.slide_id, None)
        self.statuses.append(status)
        if status.status != "done":
            say(f"Slide {status.slide_id}, {status.status}: {status.reason}")
