import pytest

from hmfseg.paint.background_trainer import BackgroundTrainer


@pytest.fixture
def no_fits(in_tmp_path, monkeypatch):
    monkeypatch.setattr(BackgroundTrainer, "follow", lambda *_: None)
