import numpy as np
import pandas as pd
import pytest

from dsca_ray.survival.groups import compare_groups, hazard_ratios


def group(times, events):
    return pd.DataFrame({"time": np.array(times, float), "event": np.array(events, bool)})


@pytest.mark.parametrize(
    ("low", "high", "has_p", "why"),
    [
        (group([1, 2], [1, 1]), group([], []), False, "one risk group"),
        (group([1, 2], [0, 0]), group([1, 3], [0, 0]), False, "no event"),
        (group([1, 2], [0, 0]), group([3, 4], [1, 1]), False, "no event"),
        (group([5, 6], [0, 0]), group([1, 2], [1, 1]), True, "one group has no event"),
        (group([5, 6], [1, 1]), group([1, 2], [1, 1]), True, "one group has no event"),
        (group([3], [1]), group([3], [1]), False, "no event"),
    ],
)
def test_what_cannot_be_estimated_says_why(low, high, has_p, why):
    logrank, ratio = compare_groups(low, high)
    assert (logrank["value"] is not None) == has_p
    assert ratio["value"] is None
    assert why in ratio["reason"]


def test_a_level_without_events_does_not_take_the_other_terms_with_it():
    random = np.random.default_rng(0)
    risk, rare = random.normal(size=200), np.arange(200) < 8
    ratios = hazard_ratios(group(random.exponential(np.exp(-risk)), ~rare), np.column_stack([risk, rare]))
    assert ratios[0]["low"] < np.e < ratios[0]["high"]
    assert ratios[1]["value"] is None
