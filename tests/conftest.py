import pytest


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A small Gaussian model of the classes 3, 7 and 200 of `tests.cli.scenes`."""
    from tests.cli.scenes import run, write_training_set

    folder = tmp_path_factory.mktemp("model")
    options = "--states", 3, "--block", 8, "--jobs", 1
    run("train", *write_training_set(folder), "-o", folder / "model.hmf", *options)
    return folder / "model.hmf"


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
