import pytest

import hmfseg


@pytest.fixture(scope="session")
def model(model_file):
    return hmfseg.load(model_file)


@pytest.fixture(scope="session")
def grey_model():
    """A Gaussian model that tells the values 0 and 1 of `tests.api.pictures.blobs` apart."""
    from tests.api.pictures import blobs

    return hmfseg.train(*blobs(0), legend={0: "matrix", 1: "pore"}, states=2, block=2, jobs=1)
