import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.survival.loss import survival_curves, survival_loss


@given(st.lists(st.floats(-8, 8), min_size=2, max_size=6), st.data(), st.booleans())
def test_loss_and_curve_follow_their_definitions(logits, data, event):
    last = data.draw(st.integers(0, len(logits) - 1))
    hazards = [1 / (1 + math.exp(-logit)) for logit in logits]
    surviving = [math.prod(1 - hazard for hazard in hazards[:count]) for count in range(len(logits) + 1)]
    expected = -math.log(surviving[last] * hazards[last]) if event else -0.9 * math.log(surviving[last + 1])

    values = torch.tensor([logits], dtype=torch.float64)
    assert survival_loss(values, torch.tensor([last]), torch.tensor([event]), 0.1).item() == pytest.approx(expected)
    assert survival_curves(values)[0].tolist() == pytest.approx(surviving[1:])


def test_extreme_logits_keep_a_finite_loss_and_a_gradient():
    logits = torch.tensor([[500.0, -500.0]], requires_grad=True)
    loss = survival_loss(logits, torch.tensor([1]), torch.tensor([True]))
    loss.backward()
    assert loss.item() == 1000
    assert logits.grad.tolist() == [[1, -1]]
