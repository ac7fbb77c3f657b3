import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv.metrics import concordance_index_censored

from dsca_ray.survival.concordance import harrell_c, weighted_c


def tied_sample(size, seed, levels=12):
    random = np.random.default_rng(seed)
    risk = random.integers(levels, size=size) / 4 + random.choice([0, 4e-9], size)
    event = random.random(size) < 0.6
    time = random.integers(levels, size=size).astype(float)
    time[0], event[0] = -1, True
    return time, event, risk


@given(st.integers(2, 1200), st.integers(0, 1000), st.sampled_from([1, 3, 12, 5000]))
def test_equals_scikit_survival_with_tied_times_and_risks(size, seed, levels):
    time, event, risk = tied_sample(size, seed, levels)
    assert harrell_c(time, event, risk) == pytest.approx(concordance_index_censored(event, time, risk)[0], abs=1e-12)


@pytest.mark.parametrize("size", [30, 700])
def test_counts_act_as_repeated_patients(size):
    time, event, risk = tied_sample(size, 0)
    counts = np.random.default_rng(1).poisson(1, (size, 3))
    for value, column in zip(weighted_c(time, event, risk, counts), counts.T, strict=True):
        drawn = np.repeat(np.arange(size), column)
        assert value == pytest.approx(concordance_index_censored(event[drawn], time[drawn], risk[drawn])[0])


@pytest.mark.parametrize(
    ("time", "event", "risk"),
    [
        ([], [], []),
        ([1], [1], [0]),
        ([1, 2], [0, 0], [1, 0]),
        ([1, 2], [0, 1], [1, 0]),
        ([1, 1], [1, 1], [1, 0]),
        ([1, 2], [1, 1], [np.nan, 0]),
    ],
)
def test_none_where_it_cannot_be_estimated(time, event, risk):
    assert harrell_c(time, event, risk) is None


def test_reversed_risks_are_not_flipped():
    assert harrell_c([1, 2, 3], [1, 1, 0], [0, 1, 2]) == 0


def test_loads_no_slow_library():
    code = "import sys, dsca_ray.survival.concordance; print({'sksurv', 'lifelines', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
