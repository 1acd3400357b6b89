"""The dock's list of classes, with their colours and their shares of the area."""

from collections.abc import Callable
from typing import Any

from qtpy import QtWidgets as widgets
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor

from hmfseg.paint.brushes import Brushes
from hmfseg.paint.layers import Layers
from hmfseg.paint.session import Session
from hmfseg.paint.viewing import Preview

_COLOUR, _NAME, _SHARE = range(3)


class ClassTable(widgets.QTableWidget):
    """A table in which the user chooses, renames and recolours classes."""

    def __init__(self, session: Session, layers: Layers, on_change: Callable[[], None]) -> None:
        super().__init__(0, 3)
        self.session, self.layers, self.on_change = session, layers, on_change
        self._brushes: Brushes | None = None
        self._preview: Preview | None = None
        self.setHorizontalHeaderLabels(["", "Class", "Area"])
        self.verticalHeader().setSectionsClickable(False)  # it shows each class's key
        self.setSelectionMode(widgets.QAbstractItemView.SelectionMode.SingleSelection)
        self.setEditTriggers(widgets.QAbstractItemView.EditTrigger.DoubleClicked)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # or it would swallow napari's keys
        self.setToolTip("Click a class, or press its number. Double-click its name or its colour.")
        header = self.horizontalHeader()
        header.setSectionResizeMode(_NAME, widgets.QHeaderView.ResizeMode.Stretch)
        header.resizeSection(_COLOUR, 30)
        header.resizeSection(_SHARE, 64)
        self.cellPressed.connect(lambda row, _: self.choose(row))
        self.cellDoubleClicked.connect(self._recolour)
        self.itemChanged.connect(self._rename)
        layers.strokes.events.selected_label.connect(lambda _: self._select_row())

    def refresh(self) -> None:
        """Show the session's classes, and their shares of the preview."""
        brushes, preview = self.session.brushes, self.session.preview
        with QSignalBlocker(self):
            if brushes != self._brushes:
                self._fill(brushes)
            if brushes != self._brushes or preview is not self._preview:
                shares = preview.shares() if preview else None
                for row, brush in enumerate(brushes):
                    share = f"{shares.get(brush.number, 0):.1%}" if shares else ""
                    self.item(row, _SHARE).setText(share)
        self._brushes, self._preview = brushes, preview

    def add(self) -> None:
        """Add a class, and choose it for painting."""
        self.session.add_class()
        self.layers.update()
        self.layers.choose(self._number(-1))

    def choose(self, row: int) -> None:
        """Paint with the class in a row, if there is one."""
        if row < len(self.session.brushes):
            self.layers.choose(self._number(row))

    def remove(self) -> None:
        """Remove the chosen class, after asking if it has strokes."""
        if brush := self.session.brushes.find(number=self.layers.strokes.selected_label):
            question = f"Remove this class, and its strokes on every image?\n\n{brush.name}"
            if not self.session.painting.counts()[brush.number] or self._confirmed(question):
                self.session.remove_class(brush.number)
                if self.session.brushes:
                    self.layers.choose(self._number(0))

    def _fill(self, brushes: Brushes) -> None:
        self.setRowCount(len(brushes))
        for row, brush in enumerate(brushes):
            for column, text in enumerate(["", brush.name, ""]):
                self.setItem(row, column, item := widgets.QTableWidgetItem(text))
                if column != _NAME:
                    item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            self.item(row, _COLOUR).setData(Qt.ItemDataRole.DecorationRole, QColor(*brush.colour))
        self._select_row()

    def _number(self, row: int) -> int:
        return self.session.brushes.each[row].number

    def _select_row(self) -> None:
        for row, brush in enumerate(self.session.brushes):
            if brush.number == self.layers.strokes.selected_label:
                self.setCurrentCell(row, _NAME)

    def _rename(self, item: Any) -> None:
        self.session.rename_class(self._number(item.row()), item.text())
        self._brushes = None  # so that a name that was refused goes back
        self.on_change()

    def _recolour(self, row: int, column: int) -> None:
        if column == _COLOUR:
            brush = self.session.brushes.each[row]
            if (colour := widgets.QColorDialog.getColor(QColor(*brush.colour), self)).isValid():
                self.session.recolour_class(brush.number, colour.getRgb()[:3])
                self.on_change()

    def _confirmed(self, question: str) -> bool:
        buttons = widgets.QMessageBox.StandardButton
        box = widgets.QMessageBox(self, text=question, textFormat=Qt.TextFormat.PlainText)
        box.setStandardButtons(buttons.Yes | buttons.Cancel)
        return bool(box.exec() == buttons.Yes)
