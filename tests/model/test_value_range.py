import numpy as np
import pytest

from hmfseg.errors import InputError
from hmfseg.io.opening import open_image
from hmfseg.model.value_range import ValueRange

EIGHT_BITS = ValueRange(*np.array([[0.2], [0.3], [0.8]]), "uint8")


@pytest.mark.parametrize(
    ("dtype", "expected"), [("float32", "0.2 to 0.8"), ("uint16", "13107 to 52428")]
)
def test_the_same_numbers_in_another_type_are_told_what_that_type_needs(dtype, expected):
    values = np.tile(np.arange(51, 205, dtype=dtype), (8, 1))
    with open_image(values) as image, pytest.raises(InputError) as refusal:
        EIGHT_BITS.check(image.planes[0], [])
    assert f"far from {expected} ({dtype})" in str(refusal.value)
    assert "51 to 204 (uint8)" in str(refusal.value)
