"""Nearest neighbours and clusters of one patient's tokens. The same tokens always give the same answer."""

import math
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

NEIGHBOURS = 8
MOST_TOKENS_SEARCHED_EXACTLY = 8192

_TIE_CANDIDATES = 24  # more than can lie at one distance among a grid point's nearest
_PLACE_STEPS = 32  # places are rounded to this part of a patch, so that equal distances are exactly equal
_CELL_TOKENS = 256
_MOST_CELLS = 1024
_CELLS_SEARCHED = 8
_MOST_CROWDING = 4
_BLOCK_DISTANCES = 1 << 22


def snapped(places: Tensor) -> np.ndarray:
    """One slide's places from its own corner, without the noise of rounding to whole pixels."""
    return np.round((places - places.amin(0)).double().numpy() * _PLACE_STEPS) / _PLACE_STEPS


def nearest_in_space(places: Tensor) -> Tensor:
    """[n, 2] to each point's nearest others, [n, min(8, n − 1)]. Ties go to the earlier point."""
    from scipy.spatial import KDTree

    points, count = snapped(places), len(places)
    distances, found = KDTree(points).query(points, np.arange(min(count, 1 + NEIGHBOURS + _TIE_CANDIDATES)) + 1)
    distances[found == np.arange(count)[:, None]] = np.inf
    order = np.lexsort((found, distances))[:, : min(NEIGHBOURS, count - 1)]
    return torch.from_numpy(np.take_along_axis(found, order, 1))


def nearest_in_features(tokens: Tensor) -> Tensor:
    """[n, d] to each token's nearest others, [n, min(8, n − 1)].

    Exact search takes time n², so a large slide is cut into k-means cells, and a token searches those nearest to it.
    """
    points = tokens.float() - tokens.mean(0, dtype=torch.float32)
    everyone, wanted = torch.arange(len(points)), min(NEIGHBOURS, len(points) - 1)
    distances = torch.full((len(points), wanted), math.inf)
    found = (everyone[:, None] + 1 + torch.arange(wanted)) % len(points)
    cells = [(everyone, everyone)] if len(points) <= MOST_TOKENS_SEARCHED_EXACTLY else _cells(points)
    for seekers, members in cells:
        candidates, place = (
            points[members],
            torch.full_like(everyone, -1).index_put_((members,), torch.arange(len(members))),
        )
        norms = candidates.square().sum(1)
        for rows in seekers.split(max(_BLOCK_DISTANCES // len(members), 256)):
            block = torch.addmm(norms, points[rows], candidates.T, alpha=-2)  # a seeker's own norm changes no order
            inside = (place[rows] >= 0).nonzero()[:, 0]
            block[inside, place[rows[inside]]] = math.inf
            nearest, which = block.topk(min(wanted, len(members)), largest=False)
            merged, order = torch.cat([distances[rows], nearest], 1).sort(stable=True)
            distances[rows] = merged[:, :wanted]
            found[rows] = torch.cat([found[rows], members[which]], 1).gather(1, order[:, :wanted])
    return found


def _cells(points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """For each cell, the tokens that search it and the tokens in it."""
    count = min(len(points) // _CELL_TOKENS, _MOST_CELLS)
    sample = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[: 32 * count]
    centres, _ = k_means(points[sample], count, rough=True)
    searched = torch.cat(
        [
            torch.cdist(rows, centres).topk(min(_CELLS_SEARCHED, count), largest=False).indices
            for rows in points.split(4096)
        ]
    )
    seekers = (searched.flatten().argsort(stable=True) // searched.shape[1]).split(
        searched.flatten().bincount(minlength=count).tolist()
    )
    for cell, own in enumerate(seekers):
        members = own[searched[own, 0] == cell]
        # Tokens with no structure crowd into a few cells. Each then searches one share, which keeps the time linear.
        shares = math.ceil(len(members) / (_MOST_CROWDING * len(points) / count))
        for share in range(shares):
            if len(some := members[members % shares == share]):
                yield own[own % shares == share], some


def k_means(points: Tensor, clusters: int, *, rough: bool = False) -> tuple[Tensor, Tensor]:
    """The centres, and each point's cluster. With fewer distinct points than clusters, some stay empty."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    start, rounds = ("random", 8) if rough else ("k-means++", 50)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = KMeans(min(clusters, len(points)), init=start, n_init=1, max_iter=rounds, random_state=0)
        fit.fit(points.numpy())
    return torch.from_numpy(fit.cluster_centers_), torch.from_numpy(fit.labels_)
