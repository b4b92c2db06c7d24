from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of sample data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the sample data in ../shared")
    return folder


@pytest.fixture(scope="session")
def mini():
    from videocontrolnet import load_model

    return load_model("mini", device="cpu", dtype="float32")
