import re

import simplejpeg

from dsca_ray.slides.contact_sheet import write_contact_sheet
from tests.slides.drawn import read_all, section, svs


def test_the_qc_picture_frames_the_kept_regions_only(tmp_path):
    image = section()[:1024]
    image[:, 1024:] = 243
    picture = simplejpeg.decode_jpeg(read_all(svs(tmp_path / "a.svs", image))[0].qc_jpeg())
    assert picture[128, 100:400, 0].mean() < 110
    assert picture[128, 600:900].min() > 230


def test_problems_come_first_and_ids_stay_text(tmp_path):
    (tmp_path / "qc").mkdir()
    (tmp_path / "qc" / 'a #1"<b>.jpg').touch()
    rows = [('a #1"<b>', "done", 1200, ""), ("y", "empty", 0, "no tissue"), ("z", "failed", 0, "<i>cut")]
    write_contact_sheet(str(tmp_path), rows)
    page = (tmp_path / "qc.html").read_text()
    assert re.findall(r"<b>(.*?)</b>", page) == ["z", "y", "a #1&#34;&lt;b&gt;"]
    assert re.findall(r'src="(.*?)"', page) == ["qc/a%20%231%22%3Cb%3E.jpg"]
    assert "&lt;i&gt;cut" in page


def test_of_ten_thousand_slides_only_the_first_group_is_loaded(tmp_path):
    (tmp_path / "qc").mkdir()
    for number in (199, 200):
        (tmp_path / "qc" / f"{number:05}.jpg").touch()
    write_contact_sheet(str(tmp_path), [(f"{number:05}", "done", 5, "") for number in range(10_000)])
    page = (tmp_path / "qc.html").read_text()
    assert (page.count("<figure"), page.count("<details"), page.count("<details open")) == (10_000, 50, 1)
    assert re.findall(r'([\w-]*src)="(.*?)"', page) == [("src", "qc/00199.jpg"), ("data-src", "qc/00200.jpg")]
