import h5py
import numpy as np
import pytest
import torch

from dsca_ray.config.tiling import TilingSettings
from dsca_ray.errors import InputError
from dsca_ray.stages.features import export_features, import_features
from dsca_ray.tokens.folder import SlideStatus, TokenFolder
from dsca_ray.tokens.recipe import Recipe
from dsca_ray.tokens.table import TableInfo, Tokens, write_table
from tests.features.files import IN_ROWS, imported, inside


def synthetic(path, ratio=4, positions=True):
    """A 40× slide with missing high patches, and one of a single region that is not a whole multiple of 20×."""
    random, folder, written = np.random.default_rng(0), TokenFolder(str(path)), {}
    tiling = TilingSettings(ratio=ratio) if ratio and positions else None
    recipe = Recipe(encoder="org/net", weights="ab12", width=6, ratio=ratio, positions=positions, tiling=tiling)
    for name, xy, side, mpp in (
        ("007.a [1]", np.array(IN_ROWS) * 2 + 7, 2048, 0.2527),
        ("b", np.array([[9, 4]]), 1112, 0.46),
    ):
        values = random.normal(size=(len(xy), 1 + (ratio or 0) ** 2, 6)).astype(np.float16)
        mask = None
        if ratio and len(xy) > 1:
            mask = np.arange(len(xy) * ratio**2).reshape(len(xy), -1) % 7 > 0
            values[:, 1:][~mask] = 0
        tokens = Tokens(values[:, 0], values[:, 1:] if ratio else None, xy if positions else None, mask)
        info = TableInfo(
            slide_id=name, regions=len(xy), recipe=recipe, masked=mask is not None, region_px=side, mpp=mpp
        )
        write_table(folder.table_path(name), info, [tokens])
        written[name] = (tokens, info)
    folder.record([SlideStatus("b", "done", 1, patient_id="p1")])
    return written


def assert_same(result, written):
    for name, (tokens, info) in written.items():
        back, back_info = imported(result, name)
        np.testing.assert_equal(vars(back), vars(tokens))
        assert back_info.model_copy(update={"source": "", "source_key": "", "high_mpp": None}) == info
    assert [slide.patient_id for slide in result.slides] == [None, "p1"]


@pytest.mark.parametrize(
    ("layout", "ratio", "positions"),
    [
        *((layout, ratio, True) for layout in ("clam", "trident", "stamp", "dsca") for ratio in (None, 2, 4, 8)),
        *(("pt", None, False), (None, None, False), (None, 4, False)),
    ],
)
def test_export_then_import_gives_the_same_tokens(tmp_path, layout, ratio, positions):
    written = synthetic(tmp_path / "tokens", ratio, positions)
    assert not export_features(tmp_path / "tokens", tmp_path / "files", format=layout).failed
    assert_same(import_features(tmp_path / "files", tmp_path / "back"), written)


@pytest.mark.parametrize("layout", ["clam", "trident", "stamp", "dsca"])
def test_the_files_are_enough_without_the_sidecar(tmp_path, layout):
    written = synthetic(tmp_path / "tokens")
    export_features(tmp_path / "tokens", tmp_path / "files", format=layout)
    (tmp_path / "files" / "dsca-ray.json").unlink()
    (tokens, info), name = written["007.a [1]"], "007.a [1]"
    for other in (tmp_path / "files").rglob("b.*"):
        other.unlink()
    back, _ = imported(import_features(tmp_path / "files", tmp_path / "back", mpp=info.mpp), name)
    np.testing.assert_equal(vars(back), vars(tokens))


@pytest.mark.parametrize("layout", ["clam", "dsca"])
def test_the_round_trip_works_anywhere(anywhere, layout):
    written = synthetic(f"{anywhere}/tokens")
    export_features(f"{anywhere}/tokens", f"{anywhere}/files", format=layout)
    assert_same(import_features(f"{anywhere}/files", f"{anywhere}/back"), written)


def test_files_are_where_and_what_other_tools_expect(tmp_path):
    tokens, _ = synthetic(tmp_path / "tokens")["b"]
    for layout in ("clam", "trident", "stamp", "dsca"):
        export_features(tmp_path / "tokens", tmp_path / layout, format=layout)
    cells, high = inside(tokens.xy, 278), tokens.high[0]
    for path in ("clam/high/pt_files/b.pt", "dsca/feats-l1-net/pt_files/b.pt"):
        assert torch.equal(torch.load(tmp_path / path, weights_only=True), torch.tensor(high).float())
    with h5py.File(tmp_path / "clam/high/patches/b.h5") as file:
        assert (file["coords"][:].tolist(), file["coords"].attrs["patch_size"]) == (cells.tolist(), 278)
    with h5py.File(tmp_path / "trident/20x_256px_0px_overlap/features_net/b.h5") as file:
        assert (file["features"][:].tolist(), file["coords"].attrs["patch_size_level0"]) == (high.tolist(), 278)
    with h5py.File(tmp_path / "stamp/high/b.h5") as file:
        assert (file["feats"].dtype, file.attrs["unit"]) == (np.float16, "um")
        np.testing.assert_allclose(file["coords"], cells * 0.46)


def test_export_refuses_to_lose_or_overwrite_anything(tmp_path):
    synthetic(tmp_path / "tokens")
    with pytest.raises(InputError, match="`pt` cannot hold"):
        export_features(tmp_path / "tokens", tmp_path / "out", format="pt")
    with pytest.raises(InputError, match="holds other files"):
        export_features(tmp_path / "tokens", tmp_path)
    for _ in range(2):
        assert len(export_features(tmp_path / "tokens", tmp_path / "out").slides) == 2
    with pytest.raises(InputError, match="holds other files"):
        export_features(tmp_path / "tokens", tmp_path / "out", format="stamp")
