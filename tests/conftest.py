import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of public data sets (ml-100k and others) that RECFRAME_TEST_DATA names."""
    folder = os.environ.get("RECFRAME_TEST_DATA")
    if not folder:
        pytest.skip("set RECFRAME_TEST_DATA to a folder that holds ml-100k")
    return Path(folder).resolve()
