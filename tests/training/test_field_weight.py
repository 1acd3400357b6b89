import numpy as np
import pytest

from hmfseg.training.unet.validation import best_weight

PLAIN = [0.9, 0.9, 0.5, np.nan]


@pytest.mark.parametrize(
    ("strong", "weak", "best"),
    [
        ([0.93, 0.93, 0.5, np.nan], [0.91, 0.91, 0.5, np.nan], 0),
        ([0.95, 0.95, 0.45, np.nan], [0.91, 0.91, 0.5, np.nan], 1),
        ([0.95, 0.95, 0.45, np.nan], [0.92, 0.92, 0.48, np.nan], 2),
    ],
)
def test_a_field_may_not_gain_at_the_cost_of_a_thin_class(strong, weak, best):
    assert best_weight(np.array([[strong], [weak], [PLAIN]])) == best
