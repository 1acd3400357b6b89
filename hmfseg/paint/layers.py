"""A session's canvas, strokes and preview, as napari layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hmfseg.arrays import Array
from hmfseg.paint.brushes import Brushes
from hmfseg.paint.overlays import Overlays, colormap
from hmfseg.paint.session import Session
from hmfseg.paint.strokes import ACCEPTED, NUMBERS
from hmfseg.paint.viewing import Canvas
from hmfseg.pixels import full_scale
from hmfseg.windows import Window

_CHANNEL_COLOURS = "green", "magenta", "cyan", "yellow", "red", "blue"  # more get a slider
_ACCEPTED_OPACITY = 45  # of 255


class Layers:
    """The napari layers of a session.

    `on_edit` is called whenever the user may have changed the layer of strokes.
    """

    def __init__(self, viewer: Any, session: Session, on_edit: Callable[[], None]) -> None:
        self.viewer, self.session = viewer, session
        self.canvas: Canvas | None = None
        self._pictures: list[Any] = []
        self._overview: Any = None
        self._kind: object = None  # of the pictures
        self._brushes = Brushes()
        self._painting: object = None  # that the layer of strokes shows
        self._mask: Array | None = None  # its labels, if any of them were accepted
        self._is_updating = False

        self.overlays = Overlays(viewer)
        self.strokes = viewer.add_labels(np.zeros((1, 1), NUMBERS), name="strokes", opacity=1)
        self.strokes.events.selected_label.connect(self._on_pick)
        self.strokes.brush_size = 4
        for event in self.strokes.events.paint, self.strokes.events.set_data:
            event.connect(lambda _: None if self._is_updating else on_edit())

    @property
    def shows_mask(self) -> bool:
        """Whether the canvas has accepted labels."""
        return self._mask is not None

    def update(self) -> None:
        """Show whatever has changed in the session."""
        session, self._is_updating = self.session, True
        try:
            if session.canvas is not self.canvas:
                self._show_canvas(session.canvas)
            if session.brushes != self._brushes:
                self._brushes = session.brushes
                self.overlays.colour(session.brushes)
                self._colour_strokes()
            # Left alone otherwise, since the user may be in the middle of a stroke.
            if self.canvas and session.painting is not self._painting:
                self._painting = session.painting
                if not np.array_equal(numbers := session.strokes(), self.strokes.data):
                    self._replace_strokes(numbers)
                self._mask = numbers if numbers.max() > ACCEPTED else None
            self.overlays.show(self.canvas, session.preview, self._mask, session.suspects())
        finally:
            self._is_updating = False

    def send_strokes(self) -> None:
        """Pass the layer of strokes to the session."""
        if self.canvas and self.canvas is self.session.canvas:
            self.session.paint(np.asarray(self.strokes.data))
            self._painting = None  # so that a stroke that was refused disappears

    def choose(self, number: int) -> None:
        """Select a brush number, and switch napari to painting."""
        self.viewer.layers.selection.active = self.strokes
        self.strokes.selected_label = number
        if self.canvas and self.strokes.mode not in ("paint", "fill", "polygon"):
            self.strokes.mode = "paint"

    def visible(self) -> Window:
        """Return the window of the image that is on the screen."""
        camera = self.viewer.scene.camera
        middle, half = np.array(camera.center[-2:]), self._screen() / camera.zoom / 2
        return Window(
            *np.floor(middle - half).astype(int).tolist(),
            *np.ceil(middle + half).astype(int).tolist(),
        )

    def frame(self, window: Window, margin: float = 1.05) -> None:
        """Pan and zoom until the screen is `margin` times the size of a window."""
        self.viewer.scene.camera.center = (
            (window.top + window.bottom) / 2,
            (window.left + window.right) / 2,
        )
        self.viewer.scene.camera.zoom = float(np.min(self._screen() / window.shape)) / margin

    def toggle_labels(self) -> None:
        """Hide all but the image and the painted strokes, or show it again."""
        self._is_updating = True
        try:
            self.overlays.toggle()
            self._colour_strokes()
        finally:
            self._is_updating = False

    def show_overview(self, small: Array, step: int) -> None:
        """Show a small picture of the whole plane under the canvas, in its contrast."""
        first = self._pictures[0]
        values = small if first.rgb else small[..., 0]
        if self._overview is None:
            self._overview = self._add_picture(
                values, name="overview", rgb=first.rgb, contrast_limits=first.contrast_limits
            )
        self._overview.data, self._overview.scale = values, (step, step)
        self._overview.translate = ((step - 1) / 2,) * 2

    def _replace_strokes(self, numbers: Array) -> None:
        """Replace the layer's array. Locking it clears napari's own stale history."""
        layer, mode = self.strokes, self.strokes.mode
        layer.editable = False
        layer.data = numbers
        layer.editable, layer.mode = True, mode

    def _screen(self) -> Array:
        return np.array(self.viewer.canvas.size, float)

    def _add_picture(self, values: Array, **options: Any) -> Any:
        layers, active = self.viewer.layers, self.viewer.layers.selection.active
        layer = self.viewer.add_image(values, **options)
        above = self._pictures[0] if options["name"] == "overview" else self.overlays.confidence
        layers.move(layers.index(layer), layers.index(above) if above in layers else 0)
        layers.selection.active = active
        return layer

    def _show_canvas(self, canvas: Canvas | None) -> None:
        old, self.canvas, self._painting, self._mask = self.canvas, canvas, None, None
        is_same_image = bool(old and canvas and old.image == canvas.image)
        pictures = _pictures(canvas) if canvas else []
        kind = [(values.ndim, options) for values, options in pictures]
        if not all(layer in self.viewer.layers for layer in self._pictures):
            self._kind = None  # the user has closed one
        stale = [] if old and canvas and old.plane is canvas.plane else [self._overview]
        stale += self._pictures if kind != self._kind else []
        for layer in stale:
            if layer is not None and layer in self.viewer.layers:
                self.viewer.layers.remove(layer)
        self._overview = None if self._overview in stale else self._overview
        if kind != self._kind:
            self._pictures = [self._add_picture(values, **options) for values, options in pictures]
            self._kind = kind
        self.strokes.editable = canvas is not None
        if canvas is None:
            self.strokes.data = np.zeros((1, 1), NUMBERS)
            return
        corner = canvas.window.top, canvas.window.left
        limits = None if is_same_image else _limits(canvas, len(pictures))
        for number, (layer, (values, _)) in enumerate(zip(self._pictures, pictures, strict=True)):
            layer.data, layer.translate = values, (*[0] * (layer.ndim - 2), *corner)
            if limits:
                layer.contrast_limits_range = layer.contrast_limits = limits[number]
        self.strokes.translate = corner
        if not is_same_image:
            self.frame(canvas.window)

    def _on_pick(self, _: object) -> None:
        """Paint with the class itself, if the picker has taken an accepted label."""
        if self.strokes.selected_label >= ACCEPTED:
            self.strokes.selected_label %= ACCEPTED

    def _colour_strokes(self) -> None:
        opacity = 0 if self.overlays.is_hidden else _ACCEPTED_OPACITY
        colours = {brush.number: (*brush.colour, 255) for brush in self._brushes}
        tints = {brush.number + ACCEPTED: (*brush.colour, opacity) for brush in self._brushes}
        self.strokes.colormap = colormap(colours | tints)


def _pictures(canvas: Canvas) -> list[tuple[Array, dict[str, Any]]]:
    """Return the data and the options of each image layer."""
    values, stored = canvas.pixels.values, canvas.plane.stored
    channels, names = values.shape[2], stored.header.channel_names
    is_photo = channels == 3 or (channels == 4 and canvas.plane.ends_in_alpha)
    if is_photo and values.dtype == np.uint8 and stored.channel_axis is None:
        return [(values[..., :3], {"name": "image", "rgb": True})]
    if channels == 1 or channels > len(_CHANNEL_COLOURS):
        planes = values[..., 0] if channels == 1 else np.moveaxis(values, 2, 0)
        return [(planes, {"name": "image", "rgb": False})]
    if len(names) != channels:
        names = tuple(f"channel {n + 1}" for n in range(channels))
    colours = ("red", "green", "blue") if channels == 3 else _CHANNEL_COLOURS
    return [
        (
            values[..., n],
            {"name": names[n], "rgb": False, "colormap": colours[n], "blending": "additive"},
        )
        for n in range(channels)
    ]


def _limits(canvas: Canvas, layers: int) -> list[tuple[float, float]]:
    """Return each layer's contrast limits. Gaps and hot pixels do not count."""
    dtype = canvas.pixels.values.dtype
    if not len(sample := canvas.sample(20_000)):
        return [(0, full_scale(dtype))] * layers
    ends = np.quantile(sample.reshape(-1, layers), [0.001, 0.999], axis=0) * full_scale(dtype)
    return [(low, high if high > low else low + 1) for low, high in ends.T.tolist()]
