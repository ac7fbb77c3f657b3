import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stock_dsca import StockDSCA
from dsca_ray.config.model import ModelSettings
from dsca_ray.models.dsca import DSCA
from dsca_ray.models.interface import Bag, TokenShape
from dsca_ray.survival.loss import survival_loss

SHAPE = TokenShape(12, 2, True)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
RENAMED = {
    "low_": "low.",
    "high_embed": "high.embed",
    "high_norm": "high.norm",
    "low.encoder": "encoders.low",
    "high_encoder": "encoders.high",
    "guide": "high.pool.guide",
    "cross.out_proj": "high.pool.out",
    "self_attn.in_proj_": "qkv.",
    "self_attn.out_proj": "out",
    "gate_": "gate.",
}


def from_stock(tensors):
    """Weights or gradients of the stock layers, in this network's layout."""
    ours = {}
    for name, values in tensors.items():
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        if name.startswith("cross.in_proj_"):
            kind = name.removeprefix("cross.in_proj_")
            parts = zip(("query", "key", "value"), values.chunk(3), strict=True)
            ours |= {f"high.pool.{part}.{kind}": third for part, third in parts}
        else:
            ours[name] = values.transpose(1, 2).flatten(1) if name == "low.conv.weight" else values
    return ours


def random_bag(regions, shape=SHAPE):
    high = torch.randn(regions, shape.ratio**2, shape.width)
    slide = torch.zeros(regions, dtype=torch.long)
    return Bag(torch.randn(regions, shape.width), slide, high, grid=torch.randint(30, (regions, 2)))


def small(**settings):
    torch.manual_seed(0)
    return DSCA(ModelSettings(width=16, **settings), SHAPE).eval()


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("dsca", 6_308_741),
        ("dsca-low", 3_153_413),
        ("dsca-high", 1_580_549),
        ("dsca-mean", 5_323_781),
        ("dsca-conv2d", 9_454_469),
        ("dsca-add", 5_421_317),
        ("dsca-no-pe", 6_308_741),
    ],
)
def test_parameter_counts_are_the_papers(name, count):
    model = DSCA(ModelSettings(name=name), TokenShape(1024, 4, True))
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_matches_the_authors_program(data):
    reference = {name: torch.from_numpy(values) for name, values in np.load(data / "dsca-parity.npz").items()}
    weights = from_stock({name: values for name, values in reference.items() if "." in name})
    bag = Bag(reference["low"], torch.zeros(11), reference["high"], grid=reference["grid"])
    model, plain = (DSCA(ModelSettings(name=n, width=32), TokenShape(40, 4, True)) for n in ("dsca", "dsca-no-pe"))
    for network in (model, plain):
        network.eval().load_state_dict(weights)

    logits, regions, patches = model.run([bag])
    events, bins = torch.cartesian_prod(torch.arange(2), torch.arange(4)).T
    found = {
        "hazards": logits[0].sigmoid(),
        "hazards_without_position": plain(bag).sigmoid(),
        "cross_attention": patches,
        "gate_attention": regions[0],
        "loss": survival_loss(logits.expand(8, 4), bins, events.bool(), 0.1).view(2, 4),
    }
    for name, values in found.items():
        torch.testing.assert_close(values.double(), reference[name], atol=1e-5, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("ratio", "width"), [(2, 24), (4, 64), (8, 8 * 5)])
def test_packed_outputs_and_gradients_match_stock_layers(ratio, width, device):
    torch.manual_seed(0)
    shape = TokenShape(10, ratio, True)
    stock, ours = StockDSCA(10, width).eval(), DSCA(ModelSettings(width=width), shape).eval()
    for parameter in stock.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)  # no bias stays zero
    ours.to(device).load_state_dict(from_stock(stock.state_dict()))
    bags = [random_bag(regions, shape) for regions in (1, 140, 2, 9)]

    expected = torch.stack([stock(bag) for bag in bags])
    found = ours.forward_many([bag.to(device, torch.float32) for bag in bags]).cpu()
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    (expected.square().mean() + found.square().mean()).backward()
    gradients = from_stock({name: parameter.grad for name, parameter in stock.named_parameters()})
    for name, parameter in ours.named_parameters():
        torch.testing.assert_close(parameter.grad.cpu(), gradients[name], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_stays_close_to_float32(device):
    model, bags = small().to(device), [random_bag(regions) for regions in (150, 3)]
    expected = model.forward_many([bag.to(device, torch.float32) for bag in bags])
    with torch.autocast(device, torch.bfloat16):
        found = model.forward_many([bag.to(device, torch.bfloat16) for bag in bags])
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_packing_never_changes_a_patients_logits(sizes):
    model, bags = small(), [random_bag(regions) for regions in sizes]
    torch.testing.assert_close(model.forward_many(bags), torch.stack([model(bag) for bag in bags]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_no_gradient_crosses_between_patients_in_training(device):
    model, bags = small().to(device).train(), [random_bag(n).to(device, torch.float32) for n in (4, 7, 3)]
    tokens = [values.requires_grad_() for bag in bags for values in (bag.low, bag.high)]
    gradients = torch.autograd.grad(model.forward_many(bags)[1].sum(), tokens)
    assert [bool(gradient.any()) for gradient in gradients] == [False, False, True, True, False, False]


def test_settings_combine_freely_and_every_parameter_is_used():
    choices = {
        "streams": ("both", "low", "high"),
        "square_pooling": ("cross-attention", "mean", "gated-attention"),
        "high_embedding": ("mlp", "conv2d"),
        "position": (True, False),
        "fusion": ("concat", "add"),
    }
    for values in itertools.product(*choices.values()):
        model = small(bins=6, **dict(zip(choices, values, strict=True))).train()
        logits = model.forward_many([random_bag(1), random_bag(5)])
        logits.sum().backward()
        assert logits.shape == (2, 6)
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("embedding", ["mlp", "conv2d"])
@pytest.mark.parametrize("pooling", ["cross-attention", "mean", "gated-attention"])
def test_missing_patches_have_no_say(pooling, embedding):
    model, bag = small(square_pooling=pooling, high_embedding=embedding), random_bag(3)
    present = torch.tensor([[True] * 4, [True, False, False, True], [False] * 4])
    masked = replace(bag, high_mask=present)
    garbled = replace(masked, high=torch.where(present[..., None], bag.high, 50.0))

    logits, _, weights = model.run([masked, random_bag(2)])
    torch.testing.assert_close(logits[0], model(garbled))
    torch.testing.assert_close(weights.mean(1).sum(1), torch.tensor([1.0, 1, 0, 1, 1]))
    logits.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_attention_sums_to_one_and_mean_pooling_has_none_within_regions():
    bag = random_bag(6)
    attention = small().attention(bag)
    torch.testing.assert_close(attention.regions.sum(), torch.tensor(1.0))
    torch.testing.assert_close(attention.patches.sum(1), torch.ones(6))
    assert small(name="dsca-mean").attention(bag).patches is None
    assert small(name="dsca-low").attention(bag).patches is None
