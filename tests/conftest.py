"""Thread limits, seeds and fixtures for all tests."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

# The tests are already spread over the cores.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of real recordings."""
    folder = Path(os.environ.get("BMI_GYM_DATA", ""))
    if not (folder / "stevenson2011").is_dir():
        pytest.skip("set BMI_GYM_DATA to the folder of real recordings (see docs/development.md)")
    return folder


def pytest_collection_modifyitems(items):
    for item in items:
        if "data" in item.fixturenames:
            item.add_marker(pytest.mark.data)
