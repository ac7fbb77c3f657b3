"""H2MIL against its definition, node by node."""

import math
from dataclasses import dataclass

import pytest
import torch
from torch.nn.functional import leaky_relu

from tests.models.bags import random_bag
from tests.models.baselines.by_hand import assert_follows, listed


@dataclass
class Node:
    level: int
    parent: int
    place: tuple[float, float]


def level_of(where):
    """Positions in [−1, 1] and touching pairs, from (slide, x, y)."""
    places, offset = [], 0
    for slide in sorted({slide for slide, _, _ in where}):
        own = torch.tensor([(x, y) for s, x, y in where if s == slide], dtype=torch.float64)
        places.append(own - own.amin(0) + torch.tensor([offset, 0]))
        offset = places[-1][:, 0].max() + 1
    places = torch.cat(places)
    touching = {
        (i, j)
        for i, a in enumerate(where)
        for j, b in enumerate(where)
        if i != j and a[0] == b[0] and max(abs(a[1] - b[1]), abs(a[2] - b[2])) == 1
    }
    return (2 * places / places.amax(0).clamp_min(1) - 1).tolist(), touching


def first_graph(bag):
    tokens, where = listed(bag)
    low_places, low_pairs = level_of([(int(s), *xy.round().tolist()) for s, xy in zip(bag.slide, bag.xy, strict=True)])
    high_places, high_pairs = level_of([row[1:] for row in where])
    nodes = [Node(0, 0, (0, 0))] + [Node(1, 0, place) for place in low_places]
    nodes += [Node(2, 1 + row[0], place) for row, place in zip(where, high_places, strict=True)]
    edges = {(1 + i, 1 + j) for i, j in low_pairs} | {(1 + len(bag) + i, 1 + len(bag) + j) for i, j in high_pairs}
    for i, node in enumerate(nodes[1:], 1):
        edges |= {(i, node.parent), (node.parent, i)}
    return torch.cat([bag.low.mean(0)[None], bag.low, tokens]), nodes, edges


def attend(layer, x, nodes, edges):
    (u, v), (level_u, level_v), rows = layer.node_vectors, layer.level_vectors, []
    z, t = x @ layer.node.T, x @ layer.level.T
    for i in range(len(x)):
        levels = [[j for j, k in edges if k == i and nodes[j].level == level] for level in range(3)]
        levels = [own for own in levels if own]
        beta = torch.stack([leaky_relu(level_u @ t[own].mean(0) + level_v @ t[i], 0.2) for own in levels]).softmax(0)
        within = [leaky_relu(z[own] @ u + v @ z[i], 0.2).softmax(0) @ z[own] for own in levels]
        rows.append(layer.bias + beta @ torch.stack(within))
    return torch.stack(rows)


def pool(vectors, ratio, x, nodes, edges):
    score = [
        math.tanh(row @ vectors[n.level - 1] / vectors[n.level - 1].norm())
        for row, n in zip(x.detach(), nodes, strict=True)
    ]

    def clusters(members, stride):
        ranked = sorted(members, key=score.__getitem__)
        seeds = ranked[::stride] if stride else list(dict.fromkeys(ranked[:1] + ranked[-1:]))
        joins = {
            i: min(seeds, key=lambda s: math.dist(nodes[i].place, nodes[s].place) + abs(score[i] - score[s]))
            for i in members
        }
        return [[i for i in members if joins[i] == seed] for seed in seeds]

    regions = [i for i, node in enumerate(nodes) if node.level == 1]
    stride = math.ceil(1 / ratio) if ratio < 1 else math.ceil(len(regions) / ratio)
    groups = [(0, 0, [0])] + [(1, 0, own) for own in clusters(regions, stride)]
    for parent, (_, _, own) in list(enumerate(groups))[1:]:
        children = [i for i, node in enumerate(nodes) if node.level == 2 and node.parent in own]
        groups += [(2, parent, members) for members in clusters(children, stride if ratio < 1 else None)]
    new = {i: index for index, (_, _, own) in enumerate(groups) for i in own}
    coarse = [
        Node(level, parent, tuple(sum(nodes[i].place[axis] for i in own) / len(own) for axis in (0, 1)))
        for level, parent, own in groups
    ]
    edges = {(new[i], new[j]) for i, j in edges} | {(i, i) for i in range(len(groups))}
    return torch.stack([x[own].mean(0) for _, _, own in groups]), coarse, edges


def h2mil(model, bag):
    def norm(values):
        return (values - values.mean()) / (values.std(correction=0) + 1e-5) * model.norm.gain + model.norm.shift

    x, nodes, edges = first_graph(bag)
    x, readout = norm(x), 0
    for layer, vectors, ratio in zip((model.first, model.second), model.fitness, (0.2, 4), strict=True):
        x, nodes, edges = pool(vectors, ratio, norm(attend(layer, x, nodes, edges).relu()), nodes, edges)
        readout = readout + (model.readout(x).softmax(0) * x).sum(0)
    return model.head[0](norm(model.hidden(readout).relu()))


@pytest.mark.parametrize("bag", [random_bag([1]), random_bag([22, 1, 9], masked=True)], ids=["one region", "slides"])
def test_logits_and_gradients(bag):
    assert_follows(h2mil, "h2mil", bag)
