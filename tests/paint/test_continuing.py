"""Painting that starts from a model."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hmfseg
from hmfseg.paint.session import Session
from hmfseg.paint.strokes import ACCEPTED
from tests.cli.scenes import contents, read, save
from tests.paint.drawing import draw, open_session, share, stripes, stroke, write_stripes

pytestmark = pytest.mark.usefixtures("in_tmp_path")
LEGEND = {0: "resin", 3: "fibre"}
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model that gives the first band the value 0, and the other two the value 3."""
    path, (image, bands) = tmp_path_factory.mktemp("base") / "base.hmf", stripes(9)
    masks = np.uint8([0, 0, 3, 3])[bands]
    hmfseg.train(image, masks, emission="gaussian", legend=LEGEND, jobs=1).save(path)
    return path


@pytest.fixture
def base(trained):
    write_stripes("a.png", "b.png")
    return Path(shutil.copy(trained, "base.hmf"))


def test_it_starts_with_the_classes_and_labels_of_the_model_and_writes_nothing(base):
    with open_session(from_model=base) as session:
        session.wait()
        assert [(brush.value, brush.name) for brush in session.brushes] == list(LEGEND.items())
        labels = np.uint8([9, 0, 3])[session.preview.numbers]
        assert np.array_equal(labels, hmfseg.load(base).segment("images/a.png").labels)
        assert (session.messages(), session.is_worth_saving) == ([], False)
        assert "continue from" in session.status
        assert session.suggest().result().image == 1
        session.remove_class(1)
        assert "cannot be removed" in session.messages()[0]
        assert session.save().result() is None
    assert not Path("strokes").exists()


def test_the_preview_changes_only_what_a_stroke_overrules(base):
    with open_session(from_model=base) as session:
        session.wait()
        first = session.preview.numbers.copy()
        draw(session, 1)  # which agrees
        session.wait()
        assert np.array_equal(session.preview.numbers, first)
        session.add_class()
        draw(session, 3)
        assert share(session, 3, 3) > 0.9
        assert np.array_equal(session.preview.numbers[:, :56], first[:, :56])
        session.open(1)
        assert share(session, 3, 3) > 0.9
        for _ in range(3):
            session.undo()
        session.wait()
        assert np.array_equal(session.preview.numbers, first)


def test_accepting_and_one_stroke_train_a_model_with_all_the_classes(base):
    before = base.read_bytes()
    with open_session(from_model=base, effort="quick") as session:
        session.wait()
        session.accept()
        assert (session.strokes() > ACCEPTED).all()
        draw(session, 1, np.s_[:, 64:])
        session.rename_class(2, "glass")
        assert session.save().result()
        assert min(share(session, 3, 1), share(session, 2, 2)) > 0.9
    assert set(np.unique(read("strokes/a.png"))) == {0, 3}
    model = hmfseg.load("model.hmf")
    assert (model.classes.values, model.classes.names) == ((0, 3), ("resin", "glass"))
    assert base.read_bytes() == before
    with open_session(from_model=base) as again:
        assert (again.brushes.each, again.refusal) == (session.brushes.each, "")


def test_the_model_itself_is_replaced_only_with_overwrite(base):
    Path("link.hmf").symlink_to(base)
    with pytest.raises(hmfseg.HmfsegError, match="is the model of --from"):
        Session("images", "strokes", base, from_model="link.hmf")
    with Session("images", "strokes", base, from_model=base, overwrite=True, pause=None) as session:
        kept = Path(session.scribbles.settings.from_model)
        assert (kept.read_bytes(), kept.samefile(base)) == (base.read_bytes(), False)
        draw(session, 1, stroke(3))
        assert not session.is_worth_saving  # closing the window leaves it too
    assert not kept.exists()


@pytest.mark.parametrize(("names", "words"), [((), "is no class"), (("fibre", "resin"), "is 2")])
def test_strokes_that_mean_something_else_by_its_values_are_refused(no_fits, base, names, words):
    with open_session() as session:
        for number, name in enumerate(names, 1):
            session.rename_class(number, name)
        draw(session, 1)
    before = contents("strokes")
    with open_session(from_model=base) as session:
        assert words in session.refusal
        draw(session, 2)
    assert contents("strokes") == before


@pytest.mark.parametrize("name", ["version1/network.hmf", "version2/strokes.hmf"])
def test_it_starts_from_models_of_earlier_releases(name):
    image = (FORMATS / name).with_name("image.png")
    with open_session(image, from_model=FORMATS / name) as session:
        session.wait()
        values = np.array([-1, *(brush.value for brush in session.brushes)])
        expected = hmfseg.load(FORMATS / name).segment(image).labels
        assert np.array_equal(values[session.preview.numbers], expected)


def discs(seed):
    """Pairs of touching discs, as an image and as numbered objects."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices((96, 96))
    objects, image = np.zeros((96, 96), np.uint8), random.normal(40, 6, (96, 96))
    for number, (row, column) in enumerate(np.ndindex(3, 4), 1):
        across = 16 + 48 * (column // 2) + 15 * (column % 2)
        distance = np.hypot(rows - 16 - 32 * row - seed, columns - across + seed)
        objects[distance < 8] = number
        image = np.maximum(image, (220 - 1.5 * distance**2) * (distance < 8))
    return np.uint8(image.clip(0, 255)), objects


def write_model_of_discs():
    images, masks = map(list, zip(*map(discs, range(3)), strict=True))
    hmfseg.train(images, masks, objects=True, effort="quick", jobs=1).save("base.hmf")
    save("images/a.png", discs(4)[0])


def test_a_model_of_objects_shows_them_also_after_a_stroke():
    write_model_of_discs()
    with open_session(from_model="base.hmf") as session:
        session.wait()
        first = session.preview.objects
        assert session.preview.object_count() == 12
        assert np.array_equal(first, hmfseg.load("base.hmf").segment("images/a.png").objects)
        draw(session, 1, np.s_[:2])
        session.wait()
        assert np.array_equal(session.preview.objects, first)
