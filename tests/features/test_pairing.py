import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsca_ray.features.geometry import two_scales
from dsca_ray.features.patches import Patches
from dsca_ray.stages.features import import_features
from tests.features import files
from tests.features.files import IN_ROWS, REGIONS, features_at, high_positions, imported, inside


def shuffled(xy):
    return np.random.default_rng(0).permutation(xy)


@pytest.mark.parametrize("write", [files.clam, files.bare_h5, files.trident, files.stamp])
def test_two_sets_pair_by_geometry_and_missing_patches_are_masked(tmp_path, write):
    write(tmp_path / "a", REGIONS, 1024)
    write(tmp_path / "b", shuffled(np.delete(inside(IN_ROWS), [1, 79], axis=0)), 256)
    result = import_features(tmp_path / "a", tmp_path / "out", high=tmp_path / "b")
    tokens, info = imported(result)
    present = tokens.high_mask.reshape(-1)
    assert tokens.xy.tolist() == (tokens.low[:, :2] * 16).tolist() == IN_ROWS
    assert np.flatnonzero(~present).tolist() == [1, 79]
    assert (high_positions(tokens)[present] == inside(IN_ROWS)[present]).all()
    assert not tokens.high[~tokens.high_mask].any()
    assert (info.recipe.ratio, round(info.region_px)) == (4, 1024)
    assert result.slides[0].reason.startswith("missing high patches are masked: 2")


@given(st.sampled_from([2, 4, 8]), st.floats(200, 520), st.integers(0, 999))
def test_pairing_on_tissue_pieces_with_grids_of_their_own(ratio, step, seed):
    random, side = np.random.default_rng(seed), ratio * step
    regions = np.concatenate([inside([random.integers(0, 999, 2) + 20_000 * k], side, 2) for k in range(3)])
    cells = inside(regions, step, ratio)
    kept = random.permutation(
        np.flatnonzero((random.random(len(cells)) < 0.7) | (np.arange(len(cells)) % ratio**2 == 0))
    )
    low = Patches(np.arange(len(regions), dtype=np.float16)[:, None], np.floor(regions), side)
    high = Patches((kept + 1).astype(np.float16)[:, None], np.floor(cells[kept]), step)
    tokens = two_scales(low, high, "s", usual=None, in_order=False, nearest=False).tokens
    expected = tokens.low.astype(int) * ratio**2 + np.arange(ratio**2)
    assert (tokens.high[..., 0] == np.where(np.isin(expected, kept), expected + 1, 0)).all()
    assert tokens.xy[:, ::-1].tolist() == sorted(tokens.xy[:, ::-1].tolist())


def test_a_trident_job_with_two_scales_pairs_itself_and_overlap_is_thinned(tmp_path):
    files.trident(tmp_path / "job", np.array([(0, 0), (8192, 0)]), 1024)
    files.trident(tmp_path / "job", shuffled(inside([(0, 0)], 128, 7)), 256, overlap=128)
    result = import_features(tmp_path / "job", tmp_path / "out")
    tokens, _ = imported(result)
    assert (high_positions(tokens) == inside([(0, 0)])).all()
    assert tokens.high_mask is None
    assert (
        "overlap their neighbours are left out: 33; regions with no high patch are left out: 1"
        in result.slides[0].reason
    )


def test_misaligned_sets_fail_unless_asked_for(tmp_path):
    files.clam(tmp_path / "in" / "low", REGIONS, 1024)
    files.clam(tmp_path / "in" / "high", inside(REGIONS) + 96, 256)
    assert "misaligned" in import_features(tmp_path / "in", tmp_path / "out").failed[0].reason
    tokens, info = imported(import_features(tmp_path / "in", tmp_path / "out", nearest=True))
    assert (high_positions(tokens) == inside(IN_ROWS) + 96).all()
    assert "nearness" in info.recipe.origin


@pytest.mark.parametrize(("side", "origin"), [(1024, "dsca"), (4096, "dsca, overlapping high patches")])
@pytest.mark.parametrize("sizes_stated", [True, False])
def test_the_authors_layout_and_its_overlap(tmp_path, side, origin, sizes_stated):
    root, scale = tmp_path / "in", side // 1024
    for level, xy, size in ((2, REGIONS * scale, side), (1, inside(REGIONS * scale).astype(float), side // 4)):
        files.pt(root / f"feats-l{level}-RN50-B" / "pt_files" / "s.pt", features_at(xy))
        if sizes_stated:
            files.clam_patches(root / f"tiles-l{level}-s256", xy, size)
        else:
            files.h5(root / f"tiles-l{level}-s256" / "patches" / "s.h5", coords=xy)
    result = import_features(root, tmp_path / "out")
    tokens, info = imported(result)
    assert (high_positions(tokens) == inside(np.array(IN_ROWS) * scale)).all()
    assert (info.recipe.origin, round(info.region_px)) == (origin, side)
    assert ("cover 19%" in result.slides[0].reason) == (side == 4096)


def test_only_the_authors_layout_pairs_by_row_order(tmp_path):
    for low, high in (("feats-l2-x/pt_files", "feats-l1-x/pt_files"), ("5x", "20x")):
        files.pt(tmp_path / low[0] / low / "s.pt", features_at(REGIONS))
        files.pt(tmp_path / low[0] / high / "s.pt", features_at(inside(REGIONS)))
    tokens, _ = imported(import_features(tmp_path / "f", tmp_path / "ordered"))
    assert (high_positions(tokens) == inside(REGIONS)).all()
    assert "not by row order" in import_features(tmp_path / "5", tmp_path / "out").failed[0].reason


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        ((REGIONS, 768), (inside(REGIONS)[1:], 256), "2, 4 or 8 times"),
        ((REGIONS, 1024), (inside(REGIONS) + 9000, 256), "no high patch lies"),
    ],
)
def test_sets_that_do_not_belong_together(tmp_path, low, high, message):
    files.clam(tmp_path / "a", *low)
    files.clam(tmp_path / "b", *high)
    assert message in import_features(tmp_path / "a", tmp_path / "out", high=tmp_path / "b").failed[0].reason


def test_real_clam_coordinates(data, tmp_path):
    import h5py

    for path in (data / "clam").glob("*.h5"):
        with h5py.File(path) as file:
            xy = file["coords"][:]
        files.pt(tmp_path / "low" / f"{path.stem}.pt", np.concatenate(np.divmod(xy, 1024), axis=1).astype(np.float32))
        cells = shuffled(inside(xy, 256, 2))
        files.h5(
            tmp_path / "high" / path.name, features=np.concatenate(np.divmod(cells, 1024), axis=1) + 0.0, coords=cells
        )
    result = import_features(tmp_path / "low", tmp_path / "out", high=tmp_path / "high", coords=data / "clam")
    assert [slide.regions for slide in result.slides] == [1481, 7856]
    for slide in result.slides:
        tokens, info = imported(result, slide.slide_id)
        low, high = (
            values[..., :2].astype(int) * 1024 + values[..., 2:].astype(int) for values in (tokens.low, tokens.high)
        )
        assert (info.region_px, info.recipe.ratio, info.masked) == (512, 2, False)
        assert (low == tokens.xy).all()
        assert (high.reshape(-1, 2) == inside(tokens.xy, 256, 2)).all()
