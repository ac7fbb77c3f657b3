from dsca_ray.config.load import load_config
from dsca_ray.runs.study import cohort_with_tokens
from dsca_ray.tokens.folder import SlideStatus, TokenFolder
from tests.support.cohorts import token_cohort


def test_slides_without_tokens_or_no_longer_given_are_listed(tmp_path):
    folder = TokenFolder(str(token_cohort(tmp_path) / "tokens"))
    given = [SlideStatus(slide, "done") for slide in folder.tables() if slide != "s00001"]
    (tmp_path / "tokens/slides/s00002.parquet").unlink()
    folder.record([SlideStatus("s00002", "failed", reason="a bad tile")])
    cohort, _ = cohort_with_tokens(load_config(labels=tmp_path / "labels.csv"), [folder], given)
    reasons = cohort.exclusions.groupby("slide_id")["reason"].sum()
    assert len(cohort.patients) == 58
    assert "not among `slides`" in reasons["s00001"]
    assert "a bad tile" in reasons["s00002"]
