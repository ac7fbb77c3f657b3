import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.models import self_attention
from dsca_ray.models.dropout import Dropout
from dsca_ray.models.packing import Packing
from dsca_ray.models.self_attention import attend, attend_padded

CPU = torch.device("cpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.25, 0.6])
def test_dropout_drops_independently_at_its_rate_and_keeps_the_mean(rate, dtype):
    layer, ones = Dropout(rate), torch.ones(501, 499, dtype=dtype)
    torch.manual_seed(0)
    first, second = layer(ones), layer(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=3e-3)
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.004)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.004)
    assert ((first[:, 1:] == 0) & (first[:, :-1] == 0)).float().mean() == pytest.approx(rate**2, abs=0.004)
    torch.manual_seed(0)
    assert torch.equal(layer(ones), first)
    assert layer.eval()(ones) is ones


@given(st.lists(st.integers(1, 7), min_size=1, max_size=4), st.sampled_from([3, 8]))
def test_the_three_attention_paths_agree(lengths, width):
    torch.manual_seed(0)
    qkv, packing = torch.randn(sum(lengths), 3, 2, width), Packing(lengths, CPU)
    expected = attend(qkv, packing, 0)
    torch.testing.assert_close(attend_padded(qkv, packing, 0), expected)
    torch.testing.assert_close(attend(qkv, packing, 1e-9), expected)


def test_gradients_through_dropout_are_right_whether_weights_are_kept_or_recomputed(monkeypatch):
    monkeypatch.setattr(self_attention, "BLOCK_WEIGHTS", 12)
    monkeypatch.setattr(self_attention, "_LEAST_BLOCK_ROWS", 2)
    monkeypatch.setattr(self_attention, "_MOST_ROWS_KEPT", 4)

    def attention(qkv):
        torch.manual_seed(1)
        return attend(qkv, Packing([4, 7, 1], CPU), 0.6)

    assert torch.autograd.gradcheck(attention, torch.randn(12, 3, 2, 2, dtype=torch.float64, requires_grad=True))


def test_attention_dropout_falls_on_single_weights():
    torch.manual_seed(0)
    qkv = torch.zeros(64, 3, 8, 64)
    qkv[:, 2] = torch.eye(64)[:, None]  # so that the output is the weights
    weights = attend(qkv, Packing([64], CPU), 0.6) * 64
    assert weights.unique().tolist() == pytest.approx([0, 2.5], rel=1e-4)
    assert weights.mean() == pytest.approx(1, abs=0.03)


def test_a_long_bag_keeps_no_attention_weights():
    output = self_attention._BlockwiseAttention.apply(torch.randn(600, 3, 1, 2, requires_grad=True), [600], 0.6)
    [(*_, kept)] = output.grad_fn.bags
    assert kept == []
