"""Fitting the decoder."""

import numpy as np

from hmfseg.training.job import FitJob
from hmfseg.training.objects.decoding import DecoderFit
from hmfseg.training.objects.validation import HeldOutBox

FIT = DecoderFit(diameter=2, size=16, step=None)


def faint_squares(count):
    """Make objects whose height stays under the usual least peak."""
    truth = np.kron(np.arange(1, count + 1), np.pad(np.ones((6, 6), int), 2))[None]
    return [HeldOutBox(np.uint8(125) * (truth > 0), truth, np.eye(2))]


def test_held_out_objects_move_a_setting_only_as_far_as_they_need():
    decoder, f1 = FIT.best(faint_squares(8), FitJob())
    assert f1 == 1
    assert decoder.record() == FIT.usual.record() | {"least_peak": 0.45}


def test_a_gain_of_one_object_is_too_little_to_move_a_setting_far():
    boxes = [
        *faint_squares(1),
        *(box._replace(heights=2 * box.heights) for box in faint_squares(8)),
    ]
    assert FIT.best(boxes, FitJob())[0] == FIT.usual
