import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.survival.curves import curves_at, round_times


def test_folds_with_different_edges_agree_on_the_same_exponential_curve():
    times = np.array([0, 5, 10, 33, 80])
    for knots in ([10.0, 30, 80], [7.0, 50, 90]):
        survival = np.exp(-0.02 * np.array([knots]))
        assert curves_at(survival, knots, times)[0] == pytest.approx(np.exp(-0.02 * times))


def test_nothing_is_said_past_the_last_bin():
    assert np.isnan(curves_at(np.array([[0.9, 0.5]]), [10, 20], [21])).all()


def test_bins_without_width_and_curves_that_reach_zero():
    read = curves_at(np.array([[0.9, 0.5, 0.0]]), [0, 20, 20], [0, 10, 20])[0]
    assert read == pytest.approx([0.9, np.sqrt(0.9 * 0.5), 0], abs=1e-9)


@given(st.floats(1e-3, 1e7), st.sampled_from(["days", "months", "years", ""]), st.integers(3, 16))
def test_round_times_fit_within_the_limit(limit, unit, most):
    times = round_times(limit, unit, most)
    assert 1 <= len(times) <= most
    assert 0 < times[0] <= times[-1] <= limit


def test_round_times_are_whole_years_where_they_fit():
    assert round_times(1900, "days", 5) == [365, 730, 1095, 1460, 1825]
    assert round_times(62, "months", 5) == [12, 24, 36, 48, 60]
    assert round_times(0, "days", 5) == []
