"""H2MIL's graph of a root, regions and their patches, and the discrete choices that coarsen it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dsca_ray.models.baselines import instances
from dsca_ray.models.baselines.neighbours import snapped
from dsca_ray.models.interface import Bag

_BLOCK_DISTANCES = 1 << 20


@dataclass(frozen=True)
class Pyramid:
    """Node 0 is the root; the regions follow, then the patches."""

    parent: np.ndarray  # [n]; 0 for the root and the regions
    place: np.ndarray  # [n, 2], in [−1, 1]
    edges: np.ndarray  # [2, edges]: receivers, in order, and their senders

    @staticmethod
    def of(bag: Bag) -> "Pyramid":
        assert bag.xy is not None
        regions = np.arange(len(bag))
        parent = np.concatenate([[0], 0 * regions, 1 + instances.inherited(bag, torch.from_numpy(regions)).numpy()])
        low_places, low_pairs = _level(bag.xy, bag.slide)
        high_places, high_pairs = _level(instances.places(bag, bag.xy), instances.inherited(bag, bag.slide))
        families = np.stack([np.arange(len(parent)), parent], 1)[1:]
        pairs = np.concatenate([families, 1 + low_pairs, 1 + len(bag) + high_pairs])
        edges = _distinct(np.concatenate([pairs, pairs[:, ::-1]]).T, len(parent))
        return Pyramid(parent, np.concatenate([np.zeros((1, 2)), low_places, high_places]), edges)

    def tensors(self) -> dict[str, Tensor]:
        """Compact, as one is kept for every patient."""
        return {
            "parent": torch.from_numpy(self.parent).int(),
            "place": torch.from_numpy(self.place).float(),
            "edges": torch.from_numpy(self.edges).int(),
        }

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor]) -> "Pyramid":
        return Pyramid(**{name: values.cpu().numpy() for name, values in tensors.items()})

    @property
    def level(self) -> np.ndarray:
        return (np.arange(len(self.parent)) > 0).astype(np.int64) + (self.parent > 0)

    def pooled(self, scores: np.ndarray, ratio: float) -> tuple["Pyramid", np.ndarray]:
        """The coarser pyramid, and the node of it that each node joins."""
        regions, patches = (np.flatnonzero(self.level == level) for level in (1, 2))
        stride = math.ceil(1 / ratio if ratio < 1 else len(regions) / ratio)
        cluster = np.zeros(len(self.parent), np.int64)
        cluster[regions] = 1 + _clusters(0 * regions, scores[regions], self.place[regions], stride)
        family = cluster[self.parent[patches]]
        cluster[patches] = (
            cluster.max()
            + 1
            + _clusters(family - 1, scores[patches], self.place[patches], stride if ratio < 1 else None)
        )
        sizes = np.bincount(cluster)
        parent = np.zeros(len(sizes), np.int64)
        parent[cluster[patches]] = family
        place = np.stack([np.bincount(cluster, axis) / sizes for axis in self.place.T], 1)
        loops = np.tile(np.arange(len(sizes)), (2, 1))
        return Pyramid(parent, place, _distinct(np.hstack([cluster[self.edges], loops]), len(sizes))), cluster


def _level(places: Tensor, slide: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """One level's positions with the slides side by side, and the pairs of its nodes that touch."""
    from scipy.spatial import KDTree

    laid_out, pairs, first_node, first_column = [], [], 0, 0.0
    for own in map(snapped, places.split(slide.unique_consecutive(return_counts=True)[1].tolist())):
        pairs.append(first_node + KDTree(own).query_pairs(1.1, p=np.inf, output_type="ndarray"))
        laid_out.append(own + np.array([first_column, 0]))
        first_node, first_column = first_node + len(own), laid_out[-1][:, 0].max() + 1
    together = np.concatenate(laid_out)
    return 2 * together / together.max(0).clip(min=1) - 1, np.concatenate(pairs)


def _distinct(edges: np.ndarray, nodes: int) -> np.ndarray:
    keys = np.sort(edges[0] * nodes + edges[1])
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], nodes))


def _clusters(family: np.ndarray, scores: np.ndarray, place: np.ndarray, stride: int | None) -> np.ndarray:
    """Each node joins its family's nearest seed: every `stride`-th by rising score, or else the lowest and highest."""
    order = np.lexsort((scores, family))
    sizes = np.bincount(family)
    starts = np.cumsum(sizes) - sizes
    last = sizes[:, None] - 1
    if stride:
        ranks = np.minimum(np.arange(0, sizes.max(), stride), last // stride * stride)  # short rows repeat their last
    else:
        ranks = last * np.array([0, 1])
    seeds = starts[:, None] + ranks  # [families, seeds], as places in `order`
    x, y, score = place[order, 0], place[order, 1], scores[order]
    joined = np.empty(len(order), np.int64)
    step = max(_BLOCK_DISTANCES // seeds.shape[1], 1)
    for start in range(0, len(order), step):
        rows = slice(start, start + step)
        own = seeds[family[order[rows]]] if len(seeds) > 1 else seeds
        across, down, apart = (values[rows, None] - values[own] for values in (x, y, score))
        nearest = (np.sqrt(across**2 + down**2) + np.abs(apart)).argmin(1, keepdims=True)
        joined[order[rows]] = np.take_along_axis(own, nearest, 1)[:, 0]
    return np.unique(joined, return_inverse=True)[1]
