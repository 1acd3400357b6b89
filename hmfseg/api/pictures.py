"""Small pictures of label maps, for notebooks."""

import base64
import html
import io

import numpy as np

from hmfseg.arrays import Array
from hmfseg.classes import Classes
from hmfseg.io.maps.rendering import outlines

_LONGEST_SIDE = 512  # pixels, of a picture


def as_png(labels: Array, classes: Classes, objects: Array | None = None) -> bytes:
    """Draw a map, or a stack's middle plane, in the classes' colours. Gaps are transparent.

    Any `objects` get white outlines.
    """
    from PIL import Image

    plane = _middle_plane(labels)
    step = -(-max(plane.shape) // _LONGEST_SIDE)
    plane = plane[::step, ::step]
    picture = np.zeros((*plane.shape, 4), np.uint8)
    for value, colour in zip(classes.values, classes.colours, strict=True):
        picture[plane == value] = (*colour, 255)
    zoom = max(_LONGEST_SIDE // 2 // max(plane.shape), 1)
    picture = picture.repeat(zoom, 0).repeat(zoom, 1)
    if objects is not None:
        picture[
            outlines(_middle_plane(objects)[::step, ::step].repeat(zoom, 0).repeat(zoom, 1))
        ] = 255
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG")
    return file.getvalue()


def as_html(labels: Array, classes: Classes, objects: Array | None = None) -> str:
    """Show the picture beside a legend, with each class's share of the labelled pixels."""
    counts = [np.count_nonzero(labels == value) for value in classes.values]
    rows = "".join(
        f'<tr><td style="background:rgb{tuple(colour)};width:1em"></td><td>{value}</td>'
        f'<td style="text-align:left">{html.escape(name)}</td>'
        f'<td style="text-align:right">{count / max(sum(counts), 1):.1%}</td></tr>'
        for value, name, colour, count in zip(
            classes.values, classes.names, classes.colours, counts, strict=True
        )
    )
    caption = " &times; ".join(map(str, labels.shape)) + " pixels"
    caption += "" if objects is None else f", {objects.max():,} objects"
    caption += "; the middle plane is shown" * (labels.ndim > 2)
    source = base64.b64encode(as_png(labels, classes, objects)).decode()
    # The classes keep MathJax from typesetting a name with dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        'style="display:flex;flex-wrap:wrap;gap:1em;align-items:flex-start">'
        f'<img alt="The label map" src="data:image/png;base64,{source}">'
        f'<div><table style="margin:0" cellpadding="4">{rows}</table>'
        f"<small>{caption}</small></div></div>"
    )


def _middle_plane(labels: Array) -> Array:
    return labels[tuple(length // 2 for length in labels.shape[:-2])]
