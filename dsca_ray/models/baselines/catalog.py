"""The models that DSCA is compared with, and which tokens each one needs."""

from collections.abc import Callable
from dataclasses import dataclass

from dsca_ray.models.baselines.dsmil import DSMIL
from dsca_ray.models.baselines.graph_models import DeepGraphConv, PatchGCN
from dsca_ray.models.baselines.h2mil import H2MIL
from dsca_ray.models.baselines.set_models import AttentionMIL, DeepAttnMISL, DeepSets
from dsca_ray.models.baselines.transformers import HIPT, SeTranSurv
from dsca_ray.models.baselines.transmil import TransMIL
from dsca_ray.models.interface import SurvivalModel, TokenShape


@dataclass(frozen=True)
class Baseline:
    build: Callable[[TokenShape, int], SurvivalModel]  # from the tokens' shape and the number of time bins
    needs_both_resolutions: bool = False
    needs_positions: bool = False


BASELINES = {
    "deep-sets": Baseline(DeepSets),
    "attention-mil": Baseline(AttentionMIL),
    "deep-attn-misl": Baseline(DeepAttnMISL),
    "deep-graph-conv": Baseline(DeepGraphConv),
    "patch-gcn": Baseline(PatchGCN, needs_positions=True),
    "setransurv": Baseline(SeTranSurv),
    "transmil": Baseline(TransMIL),
    "h2mil": Baseline(H2MIL, needs_both_resolutions=True, needs_positions=True),
    "dsmil": Baseline(DSMIL),
    "hipt": Baseline(HIPT),
}
