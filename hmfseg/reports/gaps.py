"""The warning of `segment` for images that are mostly gaps."""

from collections.abc import Iterator, Sequence

from hmfseg.batch.segment import Done, Outcome
from hmfseg.reports.text import counted

_MOST_NAMED = 5  # a whole folder of them would bury the errors


def gap_warnings(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Name the images with the most gaps, where those take over half, and count the rest."""
    found = [one for one in outcomes if isinstance(one, Done) and one.gap_share > 0.5]
    found.sort(key=lambda one: -one.gap_share)
    for one in found[:_MOST_NAMED]:
        yield (
            f"Warning: {one.path}: {one.gap_share:.0%} of it is gaps, such as nodata or cloud, and "
            "is unlabelled; its areas cover only the rest"
        )
    if rest := found[_MOST_NAMED:]:
        yield f"Warning: gaps also take most of {counted(len(rest), 'more image')}"
