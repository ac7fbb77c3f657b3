"""Other ways from a slide to the same tokens, each timed on a subset after a warm-up.

`benchmarks.extraction` runs this and reads one JSON line for each configuration. It imports nothing from dsca_ray, so
that it runs in LazySlide's environment.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch

from benchmarks.stock_encoder import TO_TENSOR, StockResNet

PX, MPP = 256, 0.5

Run = Callable[[int], object]  # encodes that many patches


def plain(path: str) -> Iterator[tuple[str, str, Run]]:
    """One `read_region` a patch, and float32 timm on every core."""
    import openslide
    from PIL import Image

    slide, model = openslide.OpenSlide(path), StockResNet()
    side = round(PX * MPP / float(slide.properties[openslide.PROPERTY_NAME_MPP_X]))
    corners = itertools.cycle(itertools.product(*(range(0, length - side + 1, side) for length in slide.dimensions)))

    def read() -> torch.Tensor:
        patch = slide.read_region(next(corners), 0, (side, side)).convert("RGB")
        return TO_TENSOR(patch.resize((PX, PX), Image.Resampling.BILINEAR))

    @torch.inference_mode()
    def run(batch: int, patches: int) -> None:
        for start in range(0, patches, batch):
            model(torch.stack([read() for _ in range(min(batch, patches - start))])).half().numpy()

    for batch in (1, 2, 4, 8, 32):
        yield "OpenSlide and float32 timm", f"batch {batch}", partial(run, batch)


def lazyslide(path: str) -> Iterator[tuple[str, str, Run]]:
    """Its feature extraction alone, with tiles already laid, and with the same network at the same size."""
    import lazyslide as zs
    from wsidata import open_wsi

    slide, model = open_wsi(path, attach_thumbnail=False), StockResNet()
    zs.pp.tile_tissues(slide, PX, mpp=MPP, tissue_key=None, background_filter=False)
    tiles = slide.shapes["tiles"]

    def run(options: dict[str, object], patches: int) -> None:
        if patches > len(tiles):
            raise SystemExit(f"The slide has only {len(tiles)} tiles. Ask for a smaller subset.")
        slide.shapes["tiles"] = tiles.iloc[:patches]
        zs.tl.feature_extraction(slide, model, transform=TO_TENSOR, device="cpu", pbar=False, **options)

    name = f"LazySlide {zs.__version__}"
    yield f"{name} by default", "float32, batch 32", partial(run, {})
    yield f"{name} at its best", "float32, batch 4", partial(run, {"batch_size": 4})
    if torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        for batch in (2, 4, 8):
            options = {"batch_size": batch, "amp": True, "autocast_dtype": torch.bfloat16}
            yield f"{name} at its best", f"bfloat16, batch {batch}", partial(run, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["plain", "lazyslide"])
    parser.add_argument("slide")
    parser.add_argument("patches", type=int)
    arguments = parser.parse_args()
    for name, settings, run in {"plain": plain, "lazyslide": lazyslide}[arguments.peer](arguments.slide):
        run(min(32, arguments.patches))
        start = time.perf_counter()
        run(arguments.patches)
        rate = arguments.patches / (time.perf_counter() - start)
        print(json.dumps({"name": name, "settings": settings, "rate": rate}), flush=True)


if __name__ == "__main__":
    main()
