import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep tests away from the user's cache, cluster and cloud account."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSCA_RAY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.delenv("DSCA_RAY_CONFIG", raising=False)
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real slides, tables and cohorts."""
    folder = Path(os.environ.get("DSCA_RAY_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("real test data is absent; point DSCA_RAY_TEST_DATA at it")
    return folder.resolve()
