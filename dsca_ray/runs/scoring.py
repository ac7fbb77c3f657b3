"""A portable model applied to patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from dsca_ray.config.resources import ResourceSettings
from dsca_ray.progress import Progress
from dsca_ray.runs.mean_tokens import mean_tokens
from dsca_ray.runs.model import ModelFold, PortableModel
from dsca_ray.runs.predictions import FoldCurves, curve_columns, per_patient
from dsca_ray.tokens.bags import BagSource
from dsca_ray.tokens.folder import TokenFolder
from dsca_ray.training.fitted import FittedModel
from dsca_ray.training.preparation import prepared


@dataclass(frozen=True)
class Scored:
    table: pd.DataFrame  # by `patient_id`: the columns of the output file
    curves: list[FoldCurves]
    means: pd.DataFrame


def load_networks(model: PortableModel, indices: Sequence[int], resources: ResourceSettings) -> list[FittedModel]:
    device = torch.device("cuda" if resources.device != "cpu" and torch.cuda.is_available() else "cpu")
    return [FittedModel.load(model.weights_path(index), device) for index in indices]


def score(
    model: PortableModel,
    folds: list[ModelFold],
    folder: TokenFolder,
    slides: Mapping[str, Sequence[str]],
    resources: ResourceSettings,
) -> Scored:
    """The mean prediction of `folds` for each patient in `slides`."""
    info, indices = model.info, [fold.index for fold in folds]
    source = BagSource.of(folder, slides, resources.cache("tokens"))
    networks, spaces, means = load_networks(model, indices, resources), model.spaces(), mean_tokens(folder, slides)
    survival, progress = [], Progress("Predicting", "patients", len(means))
    for patient in means.index:
        bag = prepared(networks[0].network, source.read(patient))
        survival.append([network.survival([bag])[0] for network in networks])
        progress.advance()
    curves = [
        FoldCurves(fold.index, fold.curve_times, pd.DataFrame(np.array(own), means.index))
        for fold, own in zip(folds, zip(*survival, strict=True), strict=True)
    ]

    risk = per_patient([fold.risk for fold in curves])
    seen = [model.trained_on(one, slides[one], token) for one, token in zip(means.index, means.to_numpy(), strict=True)]
    distance = pd.Series(np.nan, means.index)
    if info.distance_limit is not None:
        distance[:] = np.mean([spaces[index].distance(means.to_numpy(float)) for index in indices], axis=0)
        distance /= max(info.distance_limit, 1e-6)
    table = pd.DataFrame(
        {
            "risk": risk,
            "group": np.where(risk > info.cutoff, "high", "low"),
            "slides": [len(slides[patient]) for patient in means.index],
            "regions": [source.regions(patient) for patient in means.index],
            "trained_on": [not own.isdisjoint(indices) for own in seen],
            "distance": distance,
            "unusual": (distance > 1).astype("boolean").mask(distance.isna()),
        }
    )
    survival_at = per_patient([fold.at(info.times) for fold in curves])
    return Scored(table.join(curve_columns(survival_at, info.times, info.time_unit)), curves, means)
