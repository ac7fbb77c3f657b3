"""Random bags, as the token tables give them."""

import torch

from dsca_ray.models.interface import Bag

WIDTH = 24


def random_bag(slides, ratio=2, positions=True, masked=False, seed=0):
    """`slides` gives each one's regions, which lie on a grid with holes. A masked bag's second region has no patch."""
    generator, regions = torch.Generator().manual_seed(seed), sum(slides)
    low = torch.randn(regions, WIDTH, generator=generator).half()
    high = torch.randn(regions, ratio**2, WIDTH, generator=generator).half() if ratio else None
    mask = None
    if masked:
        mask = torch.rand(high.shape[:2], generator=generator) < 0.7
        mask[0, 0], mask[1:2] = True, False
        high *= mask[..., None]
    places, grids = [], []
    for count in slides:
        side = int(count**0.5) + 2
        cells = torch.randperm(side**2, generator=generator)[:count].sort().values
        places.append(torch.stack([cells % side, cells // side], 1))
        grid = torch.stack([axis.unique(return_inverse=True)[1] for axis in places[-1].T], 1)
        grid[:, 0] += grids[-1][:, 0].max() + 1 if grids else 0
        grids.append(grid)
    slide = torch.arange(len(slides)).repeat_interleave(torch.tensor(slides))
    where = (torch.cat(grids), torch.cat(places) + 3.37) if positions else (None, None)
    return Bag(low, slide, high, mask, *where)
