import pytest

from hmfseg.paint.follower import Follower


@pytest.fixture
def no_fits(in_tmp_path, monkeypatch):
    monkeypatch.setattr(Follower, "follow", lambda *_: None)
