"""Feature files as other tools write them. A patch's features are its own position, so pairing can be checked."""

import h5py
import numpy as np
import torch

from dsca_ray.tokens.folder import TokenFolder
from dsca_ray.tokens.table import read_info, read_table

REGIONS = np.array([(1024, 0), (0, 1024), (0, 0), (1024, 1024), (4096, 1024)])
IN_ROWS = [[0, 0], [1024, 0], [0, 1024], [1024, 1024], [4096, 1024]]


def features_at(xy):
    return np.column_stack([np.asarray(xy) / 16, np.ones(len(xy))]).astype(np.float32)


def inside(regions, step=256, ratio=4):
    return np.array([(x + i * step, y + j * step) for x, y in regions for j in range(ratio) for i in range(ratio)])


def h5(path, root=None, **datasets):
    """A dataset is an array, or an array and its attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(root or {})
        for name, given in datasets.items():
            values, attributes = given if isinstance(given, tuple) else (given, {})
            file.create_dataset(name, data=values).attrs.update(attributes)


def pt(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(torch.from_numpy(value) if isinstance(value, np.ndarray) else value, path)


def clam_patches(folder, xy, side, name="s"):
    attributes = {"patch_size": 256, "patch_level": int(side > 256), "downsample": [side / 256 * 1.00003] * 2}
    h5(folder / "patches" / f"{name}.h5", coords=(xy, attributes))


def clam(folder, xy, side, name="s"):
    clam_patches(folder, xy, side, name)
    pt(folder / "pt_files" / f"{name}.pt", features_at(xy))
    bare_h5(folder / "h5_files", xy, side, name)


def bare_h5(folder, xy, side, name="s"):
    h5(folder / f"{name}.h5", features=features_at(xy)[None], coords=xy[None])


def trident(folder, xy, side, name="s", encoder="uni_v1", overlap=0):
    scale = {
        "patch_size": 256,
        "patch_size_level0": float(side),
        "target_magnification": 5120 // side,
        "overlap": overlap,
    }
    path = folder / f"{5120 // side}x_256px_{overlap}px_overlap" / f"features_{encoder}" / f"{name}.h5"
    h5(path, features=(features_at(xy), {"encoder": encoder}), coords=(xy, scale))


def stamp(folder, xy, side, name="s", mpp=0.5):
    root = {"unit": "um", "tile_size_um": side * mpp, "tile_size_px": 256, "extractor": "ctranspath"}
    h5(folder / f"{name}.h5", root, feats=features_at(xy).astype(np.float16), coords=(xy * mpp).astype(np.float32))


def imported(result, name="s"):
    assert not result.failed, result.summary()
    path = TokenFolder(result.path).table_path(name)
    return read_table(path), read_info(path)


def high_positions(tokens):
    return (tokens.high[..., :2].astype(float) * 16).reshape(-1, 2)
