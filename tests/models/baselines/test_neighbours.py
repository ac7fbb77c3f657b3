from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.errors import InputError
from dsca_ray.models.baselines import instances, neighbours
from dsca_ray.models.baselines.messages import Graph
from tests.models.bags import random_bag
from tests.models.baselines.by_hand import incoming


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=40, unique=True)
)
def test_the_spatial_graph_equals_brute_force_despite_pixel_rounding(cells):
    cells = torch.tensor(sorted(cells))
    jitter = torch.rand(len(cells), 2, generator=torch.Generator().manual_seed(0)) / 256
    graph = Graph.within_slides(cells[:, 1:] + 700.3 + jitter, cells[:, 0], neighbours.nearest_in_space)
    senders = incoming(cells[:, 1:].tolist(), cells[:, 0].tolist())
    assert torch.stack(graph.edges(), 1).tolist() == [[u, v] for v, own in enumerate(senders) for u in own]


def test_the_search_of_a_large_slide_finds_nearly_all_true_neighbours(data, monkeypatch):
    files = sorted((data / "cohorts" / "lgg" / "features").glob("*.pt"))[:150]
    tokens = torch.cat([torch.load(file) for file in files])[:8000]
    exact = neighbours.nearest_in_features(tokens)
    monkeypatch.setattr(neighbours, "MOST_TOKENS_SEARCHED_EXACTLY", 0)
    monkeypatch.setattr(neighbours, "_CELL_TOKENS", 64)
    rough = neighbours.nearest_in_features(tokens)
    assert 0.95 < (exact[:, :, None] == rough[:, None]).any(2).float().mean() < 1
    assert torch.equal(rough, neighbours.nearest_in_features(tokens))


@pytest.mark.parametrize("exact_up_to", [0, 1000])
def test_identical_tokens_get_distinct_neighbours_other_than_themselves(monkeypatch, exact_up_to):
    monkeypatch.setattr(neighbours, "MOST_TOKENS_SEARCHED_EXACTLY", exact_up_to)
    found = neighbours.nearest_in_features(torch.ones(600, 4))
    assert all(len({node, *own}) == 9 for node, own in enumerate(found.tolist()))


def test_phenotypes_are_the_groups_that_are_there():
    group = torch.arange(200) % 10
    _, found = neighbours.k_means(9 * torch.eye(10)[group] + torch.rand(200, 10, generator=torch.manual_seed(0)), 10)
    assert torch.equal(found[:, None] == found, group[:, None] == group)


def test_a_patient_with_no_high_token_is_explained():
    bag = replace(random_bag([2]), high_mask=torch.zeros(2, 4, dtype=torch.bool))
    with pytest.raises(InputError, match="no high-resolution token"):
        instances.tokens(bag)
