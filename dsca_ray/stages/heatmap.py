"""One patient's attention, drawn over their slides."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import pandas as pd
from matplotlib.image import imsave

from dsca_ray import storage
from dsca_ray.config.load import ConfigSource, load_config
from dsca_ray.config.study import Config
from dsca_ray.errors import InputError, SlideError
from dsca_ray.extraction.staging import staged
from dsca_ray.report.figures import QUICK_PNG
from dsca_ray.report.heatmaps import OVERVIEW_PX, Layer, draw_sheet, draw_slide, extent_of, layers_of, write_geojson
from dsca_ray.runs.attention import PatientAttention, patient_attention
from dsca_ray.runs.intake import from_tokens, group_slides
from dsca_ray.runs.mean_tokens import mean_tokens, tokens_of
from dsca_ray.runs.model import PortableModel
from dsca_ray.runs.scoring import load_networks
from dsca_ray.slides.discovery import find_slides
from dsca_ray.slides.geometry import Box, Pixels
from dsca_ray.slides.reader import Slide, open_slide
from dsca_ray.slides.source import SlideSource
from dsca_ray.spreadsheet import write_csv
from dsca_ray.tables import some
from dsca_ray.tokens.bags import BagSource
from dsca_ray.tokens.folder import TokenFolder, digest
from dsca_ray.tokens.table import TableInfo

MOST_TOP = 64

_PICTURE_PX = {"regions": 512, "patches": 256}
_SINGULAR = {"regions": "region", "patches": "patch"}


@dataclass(frozen=True)
class Heatmap:
    path: str
    patient: str
    folds: list[int]  # whose models' attention it shows
    attention: PatientAttention
    notes: list[str]

    def summary(self) -> str:
        lines = [f"{_title(self.patient, self.folds)}: {len(self.attention.regions):,} regions"]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes), f"Heat maps: {self.path}"])


def heatmap(
    run: storage.Location,
    patient: str,
    *,
    out: storage.Location | None = None,
    tokens: storage.Location | None = None,
    slides: storage.Location | None = None,
    fold: int | None = None,
    top: int = 8,
    config: ConfigSource = None,
) -> Heatmap:
    """Draw `patient` into `out`/<patient>, by default under the run's `heatmaps`.

    The folds that never trained on the patient draw them: one for a patient of the study, all for a new one, whose
    token folder is `tokens`. `slides` says where the slides are if they have moved.
    """
    settings, model = load_config(config, tokens=tokens, slides=slides), PortableModel.open(run)
    if not 0 <= top <= MOST_TOP:
        raise InputError(f"--top is {top}. Ask for 0 to {MOST_TOP} pictures; the tables rank every patch.")
    folder, slide_ids = _tokens(model, patient, settings)
    seen = model.trained_on(patient, slide_ids, mean_tokens(folder, {patient: slide_ids}).to_numpy()[0])
    folds = [one.index for one in model.folds(fold) if one.index == fold or one.index not in seen]
    if not folds:
        raise InputError(f"Every fold of {model.path} trained on {patient}. Choose a test patient, or add --fold K.")
    notes = [f"Fold {fold} trained on this patient."] if fold in seen else []
    bag = BagSource.of(folder, {patient: slide_ids}, settings.resources.cache("tokens")).read(patient)
    attention = patient_attention(load_networks(model, folds, settings.resources), bag, folder, slide_ids)

    base = storage.absolute(out) if out else model.run.file("heatmaps") if model.run else storage.absolute("heatmaps")
    path, title, layers = storage.join(base, _file_name(patient)), _title(patient, folds), layers_of(attention)
    ranked = {one.name: one.squares.sort_values("attention", ascending=False, kind="stable") for one in layers}
    best = {name: squares.head(top).reset_index(drop=True) for name, squares in ranked.items()}
    pictures: dict[str, dict[int, Pixels]] = {name: {} for name in best}
    sources = _sources(model, settings)
    for slide_id, info in folder.infos(sorted(slide_ids)).items():
        with _opened(info, sources.get(slide_id), extent_of(layers[0].on(slide_id)), settings, notes) as slide:
            _write_slide(path, title, slide_id, layers, slide)
            for name, squares in best.items():
                pictures[name] |= (
                    _cut(slide, squares[squares["slide_id"] == slide_id], _PICTURE_PX[name]) if slide else {}
                )
    for name, squares in ranked.items():
        write_csv(storage.join(path, f"{name}.csv"), squares)
    _write_top(storage.join(path, "top"), title, pictures)
    return Heatmap(path, patient, folds, attention, notes)


def _title(patient: str, folds: list[int]) -> str:
    return f"Patient {patient}, " + (f"fold {folds[0]}" if len(folds) == 1 else f"mean of {len(folds)} folds")


def _file_name(text: str) -> str:
    """`text` if every disk and shell takes it as a name, and otherwise something like it that no other id gets."""
    plain = re.sub(r"[^\w.-]|^[.-]|\.$", "_", text).encode()[:150].decode(errors="ignore")
    return text if plain == text else f"{plain}-{digest(text)[:8]}"


def _tokens(model: PortableModel, patient: str, settings: Config) -> tuple[TokenFolder, list[str]]:
    studied = {one: list(ids) for one, ids in model.run.cohort().slides.items()} if model.run else {}
    if settings.tokens:
        if not (intake := from_tokens(model, settings.tokens)):
            raise InputError(
                f"{settings.tokens} holds no token tables. Make them with `dsca-ray predict` or `extract`."
            )
        usable = intake.usable
        present = {one: ids for one, ids in studied.items() if all(slide in usable for slide in ids)}
        folder, patients = intake.folder, group_slides(model, intake, settings.cohort)[0] | present
    elif model.run:
        try:
            folder, patients = tokens_of(model.run), studied
        except InputError as error:
            raise InputError(f"{error} Say where they are with --tokens.") from None
    else:
        raise InputError(f"{model.path} is a model without its run. Give the patient's token folder with --tokens.")
    if patient not in patients:
        raise InputError(
            f"{settings.tokens or storage.parent(model.path)} has no patient `{patient}`; it has {some(patients, 3)}. "
            "For a patient outside the study, give their token folder with --tokens."
        )
    return folder, patients[patient]


def _sources(model: PortableModel, settings: Config) -> dict[str, SlideSource]:
    """The slides at the place given. Imported features name no slide, so for them the run's own `slides` is tried."""
    if settings.slides:
        return {source.slide_id: source for source in find_slides(settings.slides)}
    if model.run and not model.info.recipe.tiling and (recorded := model.run.config().slides):
        with suppress(InputError):
            return {source.slide_id: source for source in find_slides(recorded)}
    return {}


@contextmanager
def _opened(
    info: TableInfo, source: SlideSource | None, regions: Box, settings: Config, notes: list[str]
) -> Iterator[Slide | None]:
    with ExitStack() as stack:
        try:
            if source is None and not (info.recipe.tiling and info.source):
                raise SlideError("Its features were imported, and do not say where the slide is.")
            if info.mpp_source == "nominal":
                raise InputError("Its imported positions are not in the slide's pixels: import it again with --mpp.")
            local = stack.enter_context(
                staged(source or find_slides(info.source)[0], settings.resources.cache("slides"))
            )
            # The scale plays no part in drawing, and a slide that states none must still open.
            slide: Slide | None = stack.enter_context(opened := open_slide(local, info.mpp or 1.0))
            if (
                regions.right - (info.region_px or 0) >= opened.size[0]
                or regions.bottom - (info.region_px or 0) >= opened.size[1]
            ):
                raise SlideError(f"{local} is smaller than the slide that the tokens came from.")
        except (InputError, SlideError) as error:
            slide = None
            notes.append(
                f"Slide {info.slide_id} is drawn on a plain ground, without top patches, and its GeoJSON ignores any "
                f"scan bounds. {error}"
                + (" Say where the slide is with --slides." if info.mpp_source != "nominal" else "")
            )
        yield slide


def _write_slide(path: str, title: str, slide_id: str, layers: list[Layer], slide: Slide | None) -> None:
    stem = storage.join(path, _file_name(slide_id))
    view = slide.bounds if slide else extent_of(layers[0].on(slide_id))
    storage.write_bytes(
        f"{stem}.png", draw_slide(title, slide_id, layers, view, slide.thumbnail(OVERVIEW_PX) if slide else None)
    )
    for layer in layers:
        write_geojson(f"{stem}.{layer.name}.geojson", layer, slide_id, (view.x, view.y) if slide else (0, 0))


def _cut(slide: Slide, squares: pd.DataFrame, px: int) -> dict[int, Pixels]:
    boxes = squares[["x", "y", "size", "size"]].round().astype(int)
    return {rank: slide.read(Box(*box), px, px) for rank, *box in boxes.itertuples(name=None)}


def _write_top(folder: str, title: str, pictures: dict[str, dict[int, Pixels]]) -> None:
    storage.remove_folder(folder)  # an earlier call may have asked for more
    kinds = [{f"{_SINGULAR[name]}-{rank + 1:02}": own[rank] for rank in sorted(own)} for name, own in pictures.items()]
    for caption, image in (picture for kind in kinds for picture in kind.items()):
        imsave(buffer := io.BytesIO(), image, format="png", **QUICK_PNG)
        storage.write_bytes(storage.join(folder, f"{caption}.png"), buffer.getvalue())
    if any(kinds):
        storage.write_bytes(storage.join(folder, "all.png"), draw_sheet(title, kinds))
