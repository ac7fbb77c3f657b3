"""Another tool's features into a token folder. Tables that are there are never overwritten."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dsca_ray import storage
from dsca_ray.errors import InputError, SlideError
from dsca_ray.features.source import FeatureSource
from dsca_ray.features.transfer import for_each_slide
from dsca_ray.progress import say
from dsca_ray.tokens.folder import SlideStatus, Status, TokenFolder
from dsca_ray.tokens.recipe import Recipe
from dsca_ray.tokens.table import read_info, read_table, write_table

_VOTERS = 5


def import_into(source: FeatureSource, folder: TokenFolder) -> list[SlideStatus]:
    """The status of every slide of `source`."""
    ids, tables, recorded = source.slide_ids(), folder.tables(), folder.statuses()

    def status(slide_id: str, outcome: Status, regions: int = 0, reason: str = "") -> SlideStatus:
        patient = source.facts(slide_id).patient_id
        return SlideStatus(slide_id, outcome, regions, reason, source.path(slide_id), source.key(slide_id), patient)

    def unchanged(slide_id: str) -> bool:
        record, expected = recorded.get(slide_id), "done" if slide_id in tables else "empty"
        return record is not None and (record.status, record.source_key) == (expected, source.key(slide_id))

    statuses = [recorded[slide_id] for slide_id in ids if unchanged(slide_id)]
    if statuses:
        say(f"{len(statuses):,} of {len(ids):,} slides are already finished in {folder.path}")
    pending = sorted(set(ids) - {one.slide_id for one in statuses})
    if not pending:
        return statuses
    recipe = folder.recipe() if statuses and tables else _commonest_recipe(source, ids)
    if recipe:
        folder.claim(recipe)
        source = replace(source, usual=recipe)

    def work(slide_id: str) -> SlideStatus:
        path = folder.table_path(slide_id)
        if slide_id in tables and (info := read_info(path)).source_key == source.key(slide_id):
            return status(slide_id, "done", info.regions)  # from a job that was killed before its summary
        try:
            if (converted := source.convert(slide_id)) is None:
                return status(slide_id, "empty", reason="It has no patches.")
            if recipe is None:
                raise SlideError(f"{source.path(slide_id)} changed while it was being read. Run the command again.")
            if how := recipe.differences(converted.info.recipe):
                raise SlideError(f"{source.path(slide_id)} differs from the other slides ({how}). Import it apart.")
            if slide_id not in tables:
                write_table(path, converted.info, [converted.tokens])
            elif not all(map(np.array_equal, vars(read_table(path)).values(), vars(converted.tokens).values())):
                raise InputError(
                    f"{path} holds other tokens than {source.path(slide_id)} gives, and tokens are never mixed or "
                    "overwritten. Choose another folder, or delete that table if the slide was extracted again."
                )
        except SlideError as error:
            return status(slide_id, "failed", reason=str(error))
        return status(slide_id, "done", converted.info.regions, "; ".join(converted.notes))

    remote = storage.is_remote(source.low.folder) or storage.is_remote(folder.path)
    # Slides that have a table go first: if they differ, these are other features and none is added.
    for label, present in (("Comparing", True), ("Import", False)):
        if batch := [slide_id for slide_id in pending if (slide_id in tables) == present]:
            statuses += for_each_slide(label, work, batch, remote=remote)
    statuses.sort(key=lambda one: one.slide_id)
    folder.record(statuses)
    return statuses


def _commonest_recipe(source: FeatureSource, ids: list[str]) -> Recipe | None:
    """By a few slides from across the cohort, so that one odd file does not fail all the others."""
    votes: Counter[Recipe] = Counter()
    stride = max(len(ids) // _VOTERS, 1)
    for slide_id in (one for start in range(stride) for one in ids[start::stride]):
        with suppress(SlideError):
            if converted := source.convert(slide_id):
                votes[converted.info.recipe] += 1
        if votes.total() == _VOTERS or max(votes.values(), default=0) > _VOTERS / 2:
            break
    return votes.most_common(1)[0][0] if votes else None
