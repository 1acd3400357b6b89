import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import hmfseg
from hmfseg.api.calls import with_keywords
from tests.api.pictures import blobs
from tests.cli.scenes import error_of, save

pytestmark = pytest.mark.usefixtures("in_tmp_path")
IMAGE, MASK = blobs(0)
NO_IMAGES = {
    "None": None,
    "number": 3,
    "dataset": xr.Dataset({"a": (("y", "x"), MASK)}),
    "dictionary": {"a": MASK},
    "ragged": [[1, 2], [3]],
    "ragged planes": [[[1, 2], [3]]],
    "list with None": [MASK, None],
    "empty list": [],
    "empty array": np.zeros((0, 9, 9)),
    "row": np.arange(5),
    "texts": np.full((9, 9), "a"),
    "bytes": b"x.png",
    "empty path": "",
    "null in path": "a\0b",
    "long path": "a" * 5000,
    "missing file": "missing.png",
    "object": object(),
}


@pytest.mark.parametrize("name", NO_IMAGES)
def test_what_is_no_image_is_refused_by_every_call(grey_model, name):
    wrong = NO_IMAGES[name]
    calls = [
        lambda: grey_model.segment(wrong),
        lambda: grey_model.score(wrong),
        lambda: hmfseg.train(wrong, MASK),
        lambda: hmfseg.train(wrong, classes=2),
        lambda: hmfseg.train(IMAGE, wrong),
        lambda: hmfseg.evaluate(wrong, MASK),
        lambda: hmfseg.evaluate(MASK, wrong),
        lambda: hmfseg.measure(wrong),
        lambda: hmfseg.load(wrong),
        lambda: grey_model.segment(IMAGE).save(wrong if name != "missing file" else ""),
        lambda: grey_model.segment(IMAGE, region=() if wrong is None else wrong),
    ]
    for call in calls:
        with pytest.raises(hmfseg.HmfsegError) as caught:
            call()
        assert "\n" not in str(caught.value)


@pytest.mark.parametrize("wrong", [object(), MASK, [1], {1: 2}, {}, -1.5, "no such thing"])
def test_every_option_refuses_a_wrong_value_by_its_keyword(grey_model, wrong):
    calls = [
        (hmfseg.train, (IMAGE, MASK)),
        (hmfseg.evaluate, (MASK, MASK)),
        (hmfseg.measure, (MASK,)),
        (grey_model.segment, (IMAGE,)),
        (grey_model.score, (IMAGE,)),
    ]
    for function, arguments in calls:
        for keyword in function.__wrapped__.__kwdefaults__:
            is_right = (keyword, type(wrong)) in [
                ("nodata", float),
                ("region", np.ndarray),
                ("exclude", np.ndarray),
                ("channels", list),
                ("images", np.ndarray),
            ]
            if is_right or (keyword == "features" and isinstance(wrong, str)):
                continue
            with pytest.raises(hmfseg.HmfsegError) as caught:
                function(*arguments, **{keyword: wrong})
            assert "--" not in str(caught.value)


def test_unknown_and_missing_arguments_are_both_kinds_of_error(grey_model):
    for kind in hmfseg.HmfsegError, TypeError:
        with pytest.raises(kind, match="no keyword 'unlabeled'; did you mean unlabelled"):
            hmfseg.train(IMAGE, MASK, unlabeled=0)
        with pytest.raises(kind, match="missing a required argument: 'image'"):
            grey_model.segment()


def test_the_library_names_keywords_and_the_command_flags():
    strokes = np.zeros_like(MASK)
    strokes[5, 5:30], strokes[20, 5:30] = 1, 2
    name = "a --match 1 --legend --jobs 2.png"
    save(f"images/{name}", IMAGE), save(f"my --seed 3 masks/{name}", strokes)
    line = error_of("train", "images", "my --seed 3 masks", "-o", "m.hmf")
    assert f"my --seed 3 masks/{name}" in line
    with pytest.raises(hmfseg.HmfsegError) as caught:
        hmfseg.train("images", Path("my --seed 3 masks"))
    expected = line.removeprefix("Error: ").replace("--unlabelled 0", "unlabelled=0")
    assert "unlabelled=0" in expected
    assert str(caught.value) == expected.replace("--unlabelled none", 'unlabelled="none"')


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give MASKS, or --classes K to find", "give masks, or classes=K to find"),
        ("a network's --block is one of 2", "a network's block= is one of 2"),
        ("use --pixel-size 0.5,0.5,2um.", 'use pixel_size="0.5,0.5,2um".'),
        ("pass --unlabelled #ffffff if", 'pass unlabelled="#ffffff" if'),
        ("use --training baum-welch, or", 'use training="baum-welch", or'),
        ("--by-plane or --nodata -9999", "by_plane=True or nodata=-9999"),
        ("--seed.png, a--seed, x/--seed, --seed/x and '--seed 1'", None),
        ("run hf download x --revision 1 --include y", None),
    ],
)
def test_flags_become_keywords(message, expected):
    assert with_keywords(message) == (expected or message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "great"}, "effort= must be one of quick, normal, long"),
        ({"effort": "long", "states": 2}, "effort= has no meaning for a Gaussian model"),
        ({"distil": True, "preset": "paper"}, "distil=True has no meaning for a Gaussian model"),
        ({"distil": True}, "distil=True needs features="),
    ],
)
def test_effort_and_distil_are_for_networks(options, message):
    with pytest.raises(hmfseg.HmfsegError, match=re.escape(message)):
        hmfseg.train(IMAGE, MASK, **options)
