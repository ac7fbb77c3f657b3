"""An audit of a study's inputs, before any compute."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from dsca_ray.cohort.cohort import Cohort, Fold
from dsca_ray.cohort.exclusions import count_reasons
from dsca_ray.cohort.load import load_cohort
from dsca_ray.cohort.splits import make_folds
from dsca_ray.config.load import ConfigSource, load_config
from dsca_ray.config.study import Config
from dsca_ray.errors import InputError
from dsca_ray.slides.discovery import find_slides
from dsca_ray.storage import Location
from dsca_ray.survival.bins import fit_bins
from dsca_ray.tokens.folder import TokenFolder

if TYPE_CHECKING:
    from dsca_ray.stages.check_slides import SlideAudit

_MOST_LISTED = 20


@dataclass(frozen=True)
class Audit:
    cohort: Cohort
    folds: list[Fold]
    bin_edges: dict[int, list[float]]  # by fold
    problems: list[str]  # what would stop training
    slides: "SlideAudit | None" = None

    @property
    def patients(self) -> int:
        return len(self.cohort.patients)

    @property
    def events(self) -> int:
        return int(self.cohort.patients["event"].sum())

    def _fold_counts(self, fold: Fold) -> dict[str, Any]:
        parts = {part: list(getattr(fold, part)) for part in ("train", "val", "test")}
        events = self.cohort.patients["event"]
        return {part: {"patients": len(ids), "events": int(events[ids].sum())} for part, ids in parts.items()}

    def as_json(self) -> dict[str, Any]:
        cohort = self.cohort
        return {
            "patients": self.patients,
            "events": self.events,
            "slides": sum(map(len, cohort.slides.values())),
            "endpoint": cohort.endpoint,
            "time_unit": cohort.time_unit,
            "median_time": float(cohort.patients["time"].median()),
            "reading": cohort.reading,
            "ready": not self.problems,
            "problems": self.problems,
            "folds": [
                {"fold": fold.index, **self._fold_counts(fold), "bin_edges": self.bin_edges.get(fold.index)}
                for fold in self.folds
            ],
            "extraction": asdict(self.slides) if self.slides else None,
            "excluded_by_reason": count_reasons(cohort.exclusions),
            "excluded": cohort.exclusions.to_dict("records"),
        }

    def summary(self) -> str:
        times = self.cohort.patients["time"]
        lines = [self.cohort.reading]
        for fold in self.folds:
            counts = self._fold_counts(fold).items()
            parts = ", ".join(f"{part} {one['patients']:,} ({one['events']:,} events)" for part, one in counts)
            edges = ", ".join(f"{edge:.4g}" for edge in self.bin_edges.get(fold.index, ()))
            lines.append(f"{f'  fold {fold.index}':<12}{parts}" + (f"; bin edges {edges}" if edges else ""))
        facts = {"Follow-up": f"{times.min():g} to {times.max():g}, median {times.median():g} {self.cohort.time_unit}"}
        facts |= self.slides.lines() if self.slides else {}
        lines += [f"{label + ':':<12}{text}".rstrip() for label, text in facts.items()]
        if self.slides and self.slides.failing:
            lines += ["", "Slides that will give no tokens:", *_listed([*map(": ".join, self.slides.failing.items())])]
        if len(excluded := self.cohort.exclusions):
            # Rare reasons first: they are the ones to look at.
            kinds = excluded["reason"].str.partition(":")[0]
            rows = excluded.loc[kinds.map(kinds.value_counts()).sort_values(kind="stable").index]
            lines += ["", "Left out:", *_listed([": ".join(filter(None, row)) for row in rows.to_numpy()])]
        verdict = [f"Not ready: {problem}" for problem in self.problems] or ["The folds and time bins can be made."]
        return "\n".join([*lines, "", *verdict])


def _listed(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_LISTED:,} more; --json lists all"] if len(lines) > _MOST_LISTED else []
    return [f"  {line}" for line in lines[:_MOST_LISTED] + more]


def check(
    labels: Location | None = None,
    slides: Location | None = None,
    tokens: Location | None = None,
    *,
    splits: Location | None = None,
    every_slide: bool = False,
    config: ConfigSource = None,
) -> Audit:
    """How the table is read, who is left out and why, what the slides would give, and whether folds can be made."""
    dotted: dict[str, Any] = {"splits.file": splits}
    settings = load_config(config, labels=labels, slides=slides, tokens=tokens, **dotted)
    cohort, slide_audit = _cohort(settings, every_slide)
    folds: list[Fold] = []
    edges, problems = {}, []
    try:
        cohort, folds = make_folds(cohort, settings.splits, settings.seed)
        for fold in folds:
            own = cohort.patients.loc[list(fold.train)]
            who = f"The training patients of fold {fold.index}"
            edges[fold.index] = fit_bins(zip(own["time"], own["event"], strict=True), settings.model.bins, who).edges
    except InputError as error:
        if settings.splits.file and not folds:  # a bad file is bad input; a small cohort is a finding
            raise
        problems.append(str(error))
    return Audit(cohort, folds, edges, problems, slide_audit)


def _cohort(settings: Config, every_slide: bool) -> "tuple[Cohort, SlideAudit | None]":
    labels = settings.path("labels")
    if settings.slides:
        from dsca_ray.stages.check_slides import audit_slides  # OpenSlide and OpenCV, which a table does not need

        sources = find_slides(settings.slides, mpp=settings.mpp, masks=settings.masks)
        found = {source.slide_id: source.patient_id for source in sources}
        cohort = load_cohort(labels, settings.cohort, found)  # a table's faults, before the wait for slides
        audit = audit_slides(sources, settings, every_slide=every_slide)
        return load_cohort(labels, settings.cohort, found, audit.failing) if audit.failing else cohort, audit
    if not settings.tokens:
        return load_cohort(labels, settings.cohort), None
    folder = TokenFolder(settings.tokens)
    folder.recipe()
    tables, statuses = folder.infos(folder.tables()), folder.statuses()
    unusable = {key: f"{one.status}: {one.reason}" for key, one in statuses.items() if key not in tables and one.reason}
    found = {key: statuses[key].patient_id if key in statuses else None for key in (*tables, *unusable)}
    return load_cohort(labels, settings.cohort, found, unusable), None
