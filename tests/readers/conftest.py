import shutil

import pytest

from videocontrolnet.scenes import generate_shot
from videocontrolnet.scenes.folder import save_shot


@pytest.fixture(scope="session")
def truth():
    return generate_shot("demo", 4, (160, 90), seed=1)


@pytest.fixture(scope="session")
def saved_truth(truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("truth") / "plain"
    save_shot(truth, folder)
    return folder


@pytest.fixture
def plain(saved_truth, tmp_path):
    """A plain folder of `truth` that a test may change."""
    return shutil.copytree(saved_truth, tmp_path / "plain")
