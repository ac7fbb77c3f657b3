import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.errors import InputError
from dsca_ray.survival.bins import fit_bins, risk


def events(*times):
    return [(time, True) for time in times]


def test_edges_are_the_quartiles_of_event_times_and_an_edge_belongs_to_the_later_bin():
    bins = fit_bins([*events(10, 20, 30, 40, 50), (999, False), (1, False)], 4)
    assert bins.curve_times == [20, 30, 40, 50]
    assert bins.index([0, 19.9, 20, 30, 40, 999]).tolist() == [0, 0, 1, 2, 3, 3]


@given(st.sets(st.integers(0, 5000), min_size=8, max_size=60), st.integers(2, 8))
def test_edges_equal_those_of_pandas(times, count):
    expected = pd.qcut(list(times), count, retbins=True)[1]
    assert fit_bins(events(*times), count).curve_times == pytest.approx(expected[1:])


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ([(5, False)], "0 events, too few for 4 time bins. Check the time and event columns"),
        (events(1, 2, 3), "3 events, too few for 4 time bins. Set model.bins=3"),
        (events(1, 5, 5, 5, 5, 5, 5, 9), "3 distinct time.*tied.*Set model.bins=2"),
        (events(7, 7, 7, 7, 7), "1 distinct time.*Check the time"),
    ],
)
def test_events_that_cannot_fill_the_bins_are_refused_with_a_remedy(outcomes, message):
    with pytest.raises(InputError, match=f"^Fold 3 have .*{message}"):
        fit_bins(outcomes, 4, "Fold 3")


def test_a_lower_curve_is_a_higher_risk():
    assert risk(np.array([[1.0, 0.8], [0.5, 0.1]])) == pytest.approx([-0.9, -0.3])
