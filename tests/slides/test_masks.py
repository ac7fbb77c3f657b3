import json

import numpy as np
import pytest
from PIL import Image

from dsca_ray.errors import SlideError
from dsca_ray.slides.geometry import Box
from dsca_ray.slides.masks import load_mask
from dsca_ray.slides.reader import open_slide
from dsca_ray.slides.survey import survey
from tests.slides.drawn import SMALL, field, svs


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """The regions that a mask keeps on a slide of 4 × 3 regions."""
    with open_slide(svs(tmp_path_factory.mktemp("slides") / "a.svs", field(1024, 768))) as slide:
        yield lambda mask: survey(slide, SMALL, str(mask)).origins.tolist()


def ring(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def feature(*rings, kind="Polygon", name="Tumor"):
    geometry = {"type": kind, "coordinates": list(rings)}
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}


def saved(folder, value, encoding="utf-8"):
    (folder / "mask.geojson").write_text(json.dumps(value), encoding)
    return folder / "mask.geojson"


@pytest.mark.parametrize(
    ("name", "mode", "value"),
    [
        ("m.png", "L", 255),
        ("m.png", "L", 1),
        ("m.png", "1", 255),
        ("m.png", "P", 255),
        ("m.png", "RGBA", 255),
        ("m.jpg", "RGB", 255),
        ("m.tif", "I;16", 3),
    ],
)
def test_an_image_mask_however_it_was_saved(tmp_path, origins, name, mode, value):
    mask = np.zeros((75, 100), np.uint8)
    mask[25:50, 50:100] = value
    Image.fromarray(mask).convert(mode).save(tmp_path / name)
    assert origins(tmp_path / name) == [[512, 256], [768, 256]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "wrap", [lambda one: one, lambda one: [one], lambda one: {"type": "FeatureCollection", "features": [one]}]
)
def test_qupath_layouts(tmp_path, origins, wrap, encoding):
    assert origins(saved(tmp_path, wrap(feature(ring(256, 512, 256))), encoding)) == [[256, 512]]


def test_holes_overlaps_and_ignored_areas(tmp_path, origins):
    features = [
        feature(ring(0, 0, 768), ring(256, 256, 256)),
        feature([ring(0, 0, 256)], [ring(768, 512, 256)], kind="MultiPolygon"),
        feature(ring(512, 0, 256), name="Ignore*"),
        feature(900, 100, kind="Point"),
    ]
    expected = [[0, 0], [256, 0], [0, 256], [512, 256], [0, 512], [256, 512], [512, 512], [768, 512]]
    assert origins(saved(tmp_path, features)) == expected


def test_masks_on_a_slide_with_scan_bounds(tmp_path):
    expected = np.zeros((10, 10), bool)
    expected[:5, :5] = True
    whole = np.zeros((20, 40), bool)
    whole[10:, 20:30] = expected
    Image.fromarray(whole).save(tmp_path / "whole.png")
    Image.fromarray(expected).save(tmp_path / "scanned.png")
    for path in (tmp_path / "whole.png", tmp_path / "scanned.png", saved(tmp_path, feature(ring(10, 10, 480)))):
        assert np.array_equal(load_mask(str(path), (4000, 2000), Box(2000, 1000, 1000, 1000), (10, 10)), expected)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"cells": 3}, "not valid GeoJSON"),
        (feature([[0, "a"], [1, 1]]), "not valid GeoJSON"),
        (feature(5, 5, kind="Point"), "outlines no tissue"),
        (feature(ring(5000, 5000, 100)), "outside its slide"),
    ],
)
def test_bad_geojson(tmp_path, origins, value, cause):
    with pytest.raises(SlideError, match=f"mask.geojson.*{cause}"):
        origins(saved(tmp_path, value))


def test_bad_images(tmp_path, origins):
    Image.new("L", (75, 100), 255).save(tmp_path / "turned.png")
    Image.fromarray(np.tri(75, 100, dtype=np.uint8) * 100 + 155).save(tmp_path / "on-white.png")
    Image.new("1", (10800, 8100)).save(tmp_path / "huge.png")
    (tmp_path / "text.png").write_text("no image")
    causes = {"turned": "proportions", "on-white": "black", "huge": "limit", "text": "readable", "absent": "opened"}
    for name, cause in causes.items():
        with pytest.raises(SlideError, match=f"{name}.png.*{cause}"):
            origins(tmp_path / f"{name}.png")
