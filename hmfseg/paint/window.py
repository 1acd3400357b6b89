"""The two ways into the dock: from the command, and from napari's menu of plugins."""

import signal
from pathlib import Path

import napari
from magicgui.widgets import Container, FileEdit, PushButton
from qtpy import QtWidgets as widgets
from qtpy.QtCore import Qt, QTimer

from hmfseg.errors import HmfsegError
from hmfseg.paint.dock import Dock
from hmfseg.paint.session import Session


def open_window(session: Session) -> Dock:
    """Open napari with the painter's dock."""
    viewer = napari.Viewer(title=f"hmfseg paint: {session.scribbles.source}")
    dock = Dock(viewer, session)
    viewer.window.add_dock_widget(dock, name="hmfseg")
    if canvas := session.canvas:  # once the window has been laid out
        QTimer.singleShot(0, lambda: dock.layers.frame(canvas.window))
    return dock


def run_window(session: Session) -> None:
    """Show the painter until the user closes it."""
    # Qt's loop would put off a handler written in Python, and every stroke is on disk already.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    dock = open_window(session)
    napari.run()
    dock.shut()


class Starter(widgets.QWidget):
    """The plugin's widget, which asks for the command's three paths and then becomes the dock."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.dock: Dock | None = None
        self.images = FileEdit(mode="d", label="Images")
        self.scribbles = FileEdit(mode="d", label="Scribbles")
        self.output = FileEdit(mode="w", label="Model", filter="*.hmf")
        self.base = FileEdit(mode="r", label="From model", filter="*.hmf", tooltip="Optional")
        self.start = PushButton(text="Start painting")
        self.start.clicked.connect(self._start)
        self.form = Container(
            widgets=[self.images, self.scribbles, self.output, self.base, self.start]
        )
        self.message = widgets.QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        layout = widgets.QVBoxLayout(self)
        layout.addWidget(self.form.native)
        layout.addWidget(self.message)

    def _start(self) -> None:
        paths = [each.value for each in (self.images, self.scribbles, self.output)]
        if Path() in paths:
            self.message.setText("Choose the images, a folder for the strokes, and a model file.")
            return
        try:
            base = self.base.value
            session = Session(*paths, from_model=None if base == Path() else base)
        except (HmfsegError, OSError) as error:
            self.message.setText(str(error))
            return
        if session.refusal:
            self.message.setText(session.refusal)
            session.close()
            return
        self.form.hide()
        self.message.hide()
        self.dock = dock = Dock(self.viewer, session)
        self.layout().addWidget(dock)

        def close() -> None:
            dock.shut()
            session.close()

        self.destroyed.connect(close)
        widgets.QApplication.instance().aboutToQuit.connect(close)
