import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dsca_ray.config.model import ModelSettings
from dsca_ray.models.interface import TokenShape
from dsca_ray.models.registry import MODEL_NAMES, build_model
from dsca_ray.models.size import PAPER_SHAPE, count, example, measure

ONE_SCALE = TokenShape(1024, None, False)


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("deep-sets", PAPER_SHAPE, 657_156),
        ("attention-mil", PAPER_SHAPE, 920_069),
        ("deep-attn-misl", PAPER_SHAPE, 1_182_725),
        ("deep-graph-conv", PAPER_SHAPE, 790_021),
        ("patch-gcn", PAPER_SHAPE, 1_384_200),
        ("setransurv", PAPER_SHAPE, 1_580_549),
        ("transmil", PAPER_SHAPE, 2_673_172),
        ("h2mil", PAPER_SHAPE, 725_383),
        ("dsmil", ONE_SCALE, 168_200),
        ("hipt", TokenShape(192, None, False), 595_397),
    ],
)
def test_parameters_of_the_baselines(name, shape, parameters):
    assert sum(one.numel() for one in build_model(ModelSettings(name=name), shape).parameters()) == parameters


@pytest.mark.parametrize(
    ("name", "macs"),
    [
        ("attention-mil", 2.643e9),
        ("patch-gcn", 3.745e9),
        ("setransurv", 1.220e9),
        ("dsca-mean", 2.43e9),
        ("dsca", 2.65e9),
    ],
)
def test_macs_at_the_papers_size(name, macs):
    assert measure(ModelSettings(name=name), PAPER_SHAPE).macs == pytest.approx(macs, rel=0.01)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_no_product_that_torchs_own_counter_sees_is_missed(name):
    model, bag = example(ModelSettings(name=name), TokenShape(256, 2, True), 40)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(bag)
    assert 1 <= count(model, bag).macs / (counter.get_total_flops() / 2) < 1.01


def test_measuring_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    measure(ModelSettings(name="setransurv"), ONE_SCALE, 5)
    assert torch.equal(torch.get_rng_state(), before)
