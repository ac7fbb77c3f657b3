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
    rows = [('a #1"<b>', "done", 1200, ""), ("y", "empty", 0, "no tissue"), ("z", "failed", 0, "<script>")]
    write_contact_sheet(str(tmp_path), rows)
    page = (tmp_path / "qc.html").read_text()
    assert re.findall(r"<b>(.*?)</b>", page) == ["z", "y", "a #1&#34;&lt;b&gt;"]
    assert re.findall(r'src="(.*?)"', page) == ["qc/a%20%231%22%3Cb%3E.jpg"]
    assert "<script>" not in page


def test_ten_thousand_slides_open_as_one_group(tmp_path):
    write_contact_sheet(str(tmp_path), [(f"{number:05}", "done", 5, "") for number in range(10_000)])
    page = (tmp_path / "qc.html").read_text()
    assert (page.count("<figure"), page.count("<details"), page.count("<details open")) == (10_000, 50, 1)
