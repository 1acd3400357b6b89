"""The dock's sliders for a stack: one for its depth, and one for each other axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy import QtWidgets as widgets
from qtpy.QtCore import QSignalBlocker, Qt

from hmfseg.paint.session import Session
from hmfseg.paint.stack import StackAxis, describe_position, stack_axes


class Sliders(widgets.QWidget):
    """A slider for each axis of a stack. `go` is called with the plane that the user picks."""

    def __init__(self, session: Session, go: Callable[[int], None]) -> None:
        super().__init__()
        self.session, self._go = session, go
        self.axes: dict[StackAxis, Any] = {}
        self.note = widgets.QLabel(wordWrap=True)  # last, so that its length moves no slider
        self.form = widgets.QFormLayout(self)
        self.form.setContentsMargins(0, 0, 0, 0)
        self.form.addRow(self.note)
        self.setToolTip("Left and Right, or Ctrl and the wheel. With Shift, to a painted plane.")

    def refresh(self) -> None:
        """Show the session's plane, and which planes have strokes."""
        session = self.session
        header = session.header
        axes = stack_axes(header) if header else []
        if axes != list(self.axes):
            for slider in self.axes.values():
                self.form.removeRow(slider)
            self.axes = {axis: self._added(axis) for axis in axes}
        for axis, slider in self.axes.items():
            with QSignalBlocker(slider):
                slider.setValue(axis.at(session.plane))
        if header:
            painted = session.painting.on(session.image).planes
            self.note.setText(describe_position(header, session.plane, painted))
        self.setVisible(bool(axes))

    def _added(self, axis: StackAxis) -> Any:
        slider = widgets.QSlider(Qt.Orientation.Horizontal, maximum=axis.size - 1)
        slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        slider.valueChanged.connect(partial(self._slid, axis))
        self.form.insertRow(self.form.rowCount() - 1, axis.name, slider)
        return slider

    def _slid(self, axis: StackAxis, to: int) -> None:
        self._go(axis.moved(self.session.plane, to))
