"""The real window, driven by the X server's own mouse and keys. `.ci/paint` runs this file."""

import os
import subprocess
import sys
import time
from pathlib import Path

import napari
import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QPoint
from qtpy.QtWidgets import QApplication
from scipy.ndimage import distance_transform_edt

import hmfseg
from hmfseg.paint.strokes import ACCEPTED
from hmfseg.paint.viewing import Place
from hmfseg.paint.window import open_window
from hmfseg.windows import Window
from tests.cli.scenes import PROGRAM, messages, read, save, start
from tests.paint.drawing import Trainings, draw, open_session, stripes, write_stripes
from tests.paint.test_continuing import write_model_of_discs
from tests.paint.test_warnings import paint_well
from tests.volumes.balls import balls, save_stack


@pytest.fixture(autouse=True)
def no_error_in_a_slot(in_tmp_path, monkeypatch):
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda _, error, __: errors.append(error))
    yield
    if errors:
        raise errors[0]


def xdotool(*words):
    done = subprocess.run(["xdotool", *map(str, words)], capture_output=True, text=True)
    return done.stdout.split()


def until(condition, seconds=180):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        QApplication.processEvents()
        time.sleep(0.01)


class Hand:
    def __init__(self, dock):
        self.dock, self.viewer, self.session = dock, dock.viewer, dock.session
        self.window = dock.window()
        self.window.setGeometry(0, 0, 1280, 800)
        self.do("windowfocus", int(self.window.winId()), seconds=1)
        if self.session.canvas:
            dock.layers.frame(self.session.canvas.window)

    def do(self, *words, seconds=0.08):
        xdotool(*words)
        end = time.monotonic() + seconds
        until(lambda: time.monotonic() > end)
        QApplication.processEvents()

    def move(self, widget, point):
        at = widget.mapToGlobal(point)
        self.do("mousemove", at.x(), at.y())

    def click(self, widget):
        self.move(widget, widget.rect().center())
        self.do("click", 1)

    def choose(self, row):
        table = self.dock.classes
        self.move(table.viewport(), table.visualItemRect(table.item(row, 1)).center())
        self.do("click", 1)

    def hover(self, pixel):
        camera, canvas = self.viewer.scene.camera, self.viewer.window._qt_viewer.canvas.native
        down, across = (np.array(pixel) - camera.center[-2:]) * camera.zoom
        self.move(canvas, canvas.rect().center() + QPoint(round(across), round(down)))

    def drag(self, first, *others):
        self.hover(first)
        self.do("mousedown", 1)
        for pixel in others:
            self.hover(pixel)
        self.do("mouseup", 1, seconds=0.3)

    def key(self, name):
        self.do("key", name, seconds=0.3)

    def settle(self):
        self.do("version", seconds=0.3)
        until(lambda: not self.session.is_busy)
        self.do("version", seconds=0.2)


@pytest.fixture
def hand_on():
    sessions = []

    def opened(**options):
        sessions.append(open_session(**options))
        return Hand(open_window(sessions[-1]))

    yield opened
    napari.Viewer.close_all()
    for session in sessions:
        session.close()


def test_a_whole_sitting(hand_on):
    write_stripes("a.png", "b.png")
    Path("images/c.png").write_bytes(b"no image")
    hand, truth = hand_on(pause=1), stripes()[1]
    dock, layers = hand.dock, hand.dock.layers
    hand.drag((10, 16), (30, 16), (54, 16))
    assert (read("strokes/a.png")[12:52, 16] == 1).all()
    assert "Only class 1" in dock.messages.text()
    hand.choose(1)
    hand.drag((10, 48), (54, 48))
    hand.click(dock.add)
    hand.drag((10, 80), (54, 80))
    hand.settle()
    assert np.mean(layers.overlays.labels.data == truth) > 0.95
    assert float(dock.classes.item(2, 2).text()[:-1]) == pytest.approx(33, abs=3)
    assert dock.images.itemText(0) == "● a.png"

    hand.key("ctrl+z")
    assert read("strokes/a.png").max() == layers.strokes.data.max() == 2
    until(lambda: layers.overlays.labels.data.max() == 2)
    hand.key("ctrl+shift+z")
    assert read("strokes/a.png").max() == 3
    hand.key("e")
    hand.drag((40, 16), (56, 16))
    assert not read("strokes/a.png")[42:54, 16].any()

    hand.choose(0)
    hand.do("sleep", 0.5)  # or the next two clicks would make three
    hand.do("click", "--repeat", 2, "--delay", 50, 1, seconds=0.3)
    hand.do("type", "resin")
    hand.key("Return")
    assert "1,resin," in Path("strokes/classes.csv").read_text("utf-8")

    hand.hover((32, 48))
    hand.key("n")
    until(lambda: hand.session.image == 1)
    hand.click(dock.next)
    assert "c.png: is not an image" in dock.messages.text()
    hand.click(dock.next)
    hand.click(dock.save)
    until(lambda: "hmfseg segment model.hmf images -o" in dock.command.text())
    hand.settle()
    assert np.array_equal(
        hmfseg.load("model.hmf").segment("images/a.png").labels, layers.overlays.labels.data
    )


def screen(hand):
    """The canvas as it is drawn."""
    return hand.viewer.screenshot(canvas_only=True, flash=False)[..., :3].astype(int)


def test_keys_choose_classes_hide_the_labels_and_accept_them(hand_on):
    write_stripes("a.png")
    hand = hand_on()
    dock, layers = hand.dock, hand.dock.layers
    buttons = dock.add, dock.hide_labels, dock.accept, dock.suggest, dock.check, dock.save
    places = [button.geometry() for button in buttons]
    hand.drag((10, 16), (54, 16))
    for key, column in ("2", 48), ("7", 80):  # there is no seventh class
        hand.key(key)
        hand.drag((10, column), (54, column))
    assert read("strokes/a.png")[32, [16, 48, 80]].tolist() == [1, 2, 2]
    hand.settle()
    shown = screen(hand)
    hand.key("h")
    bare = screen(hand)
    changes = np.abs(shown - bare).max(axis=2)
    assert np.mean(changes > 0) > 0.2 > 0.03 > np.mean(changes > 45) > 0
    hand.key("a")
    assert read("strokes/a.png").all()
    hand.settle()
    assert np.array_equal(screen(hand), bare)
    assert dock.status.text().startswith("An accepted mask")
    hand.key("h")
    assert np.abs(screen(hand) - bare).mean() > changes.mean()

    hand.key("l")  # the picker takes the class of an accepted label
    hand.hover((32, 4))
    hand.do("click", 1, seconds=0.3)
    assert layers.strokes.selected_label == 1
    hand.key("f")
    hand.hover((32, 64))
    hand.do("click", 1, seconds=0.5)
    assert hand.session.strokes()[32, [4, 48, 64]].tolist() == [1 + ACCEPTED, 2, 1]
    hand.key("ctrl+z")
    hand.key("ctrl+z")
    assert np.mean(read("strokes/a.png") > 0) < 0.2
    dock.status.setText("A long sentence. " * 200)
    hand.do("version")
    assert [button.geometry() for button in buttons] == places


def test_a_wrong_stroke_and_an_unfamiliar_image_are_plain_to_see(hand_on):
    write_stripes("a.png", "b.png")
    save("images/c.png", np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8))
    with open_session() as session:
        paint_well(session)
        draw(session, 1, np.s_[10:46, 88:91])
    hand = hand_on(pause=0.2)
    banner, warnings = hand.viewer.canvas.overlays.text, hand.dock.layers.overlays.warnings
    until(hand.dock.check.isEnabled)
    hand.hover((32, 48))
    hand.key("c")
    assert hand.session.image == 1
    assert hand.viewer.scene.camera.center[-2:] == pytest.approx((28, 89.5))
    assert (warnings.data[5, 88], banner.visible) == (2, False)
    hand.key("n")
    until(lambda: hand.session.image == 2)
    hand.settle()
    assert banner.visible
    assert banner.text.startswith("Unfamiliar image")
    assert np.mean(warnings.data == 1) > 0.05


def test_it_continues_from_a_model_of_objects_and_counts_them(hand_on):
    write_model_of_discs()
    hand = hand_on(from_model="base.hmf")
    hand.settle()
    overlays = hand.dock.layers.overlays
    assert hand.viewer.canvas.overlays.text.text == "12 objects"
    assert hand.dock.classes.item(0, 1).text() == "background"
    assert overlays.outlines.data[20, 16:23].any()  # where two discs touch
    assert not overlays.outlines.data[20, 8:15].any()
    hand.click(hand.dock.accept)
    assert (hand.session.strokes() > ACCEPTED).all()


def test_saving_shows_a_bar_and_takes_in_a_stroke(hand_on, monkeypatch):
    write_stripes("a.png")
    trainings = Trainings(monkeypatch)
    trainings.held = "normal"
    hand = hand_on(pause=0.5)
    dock = hand.dock
    try:
        hand.drag((10, 16), (54, 16))
        hand.choose(1)
        hand.drag((10, 48), (54, 48))
        hand.settle()
        assert "quick model's" in dock.status.text()
        assert not dock.bar.isVisible()
        hand.click(dock.save)
        until(lambda: dock.bar.value() == 25)
        assert (dock.bar.isVisible(), dock.save.isEnabled()) == (True, False)
        assert dock.stage.text() == "Saving. Held…"
        hand.click(dock.add)
        hand.drag((10, 80), (54, 80))
        until(lambda: dock.layers.overlays.labels.data.max() == 3)
        assert dock.status.text() == "These labels are a rough preview."
    finally:
        trainings.release.set()
    hand.settle()
    assert (dock.bar.isVisible(), dock.save.isEnabled()) == (False, True)
    assert dock.status.text() == "These are the saved model's labels."
    saved = hmfseg.load("model.hmf").segment("images/a.png").labels
    assert np.array_equal(saved, dock.layers.overlays.labels.data)


@pytest.mark.parametrize("leave", ["Page_Down", "a suggestion"])
def test_a_stroke_stays_on_its_image_if_that_is_left_with_the_brush_down(hand_on, leave):
    write_stripes("a.png", "b.png")
    hand = hand_on()
    hand.hover((10, 16))
    hand.do("mousedown", 1)
    hand.hover((30, 16))
    if leave == "Page_Down":
        hand.key(leave)
    else:
        hand.dock.suggested.emit(Place(1, 0, Window(20, 60, 40, 80)))
    hand.hover((54, 16))
    hand.do("mouseup", 1, seconds=0.5)
    until(lambda: hand.session.image == 1, seconds=10)
    assert (read("strokes/a.png")[12:52, 16] == 1).all()
    assert not hand.dock.layers.strokes.data.any()
    assert not Path("strokes/b.png").exists()


@pytest.mark.parametrize("channels", [2, 9])
def test_a_stack_with_channels(hand_on, channels):
    planes = np.moveaxis(np.tile(stripes()[0], 3)[..., :channels], 2, 0)
    save("images/z.tif", np.uint16([planes] * 3) * 99, imagej=True, metadata={"axes": "ZCYX"})
    hand = hand_on()
    hand.hover((32, 48))
    hand.key("Left")
    hand.drag((10, 16), (54, 16))
    hand.key("Right")
    hand.key("Right")
    hand.choose(1)
    hand.drag((10, 48), (54, 48))
    hand.settle()
    assert read("strokes/z.tif").max(axis=(1, 2)).tolist() == [1, 0, 2]
    assert hand.dock.layers.overlays.labels.data[32, 48] == 2


def test_a_volume_in_time_by_keys_wheel_and_sliders(hand_on):
    image, mask = balls(0, (12, 64, 96), noise=8)
    save_stack("images/v.tif", np.uint16([image, image[::-1]]) * 20, step=2, axes="TZYX")
    hand = hand_on(pause=1)
    session, layers, sliders = hand.session, hand.dock.layers, hand.dock.sliders

    def dab(plane, number):
        assert session.plane == plane
        hand.choose(number - 1)
        depth = distance_transform_edt(np.pad(mask[plane] == number - 1, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        hand.drag((row, column - 2), (row, column + 2))

    dab(6, 1)
    dab(6, 2)
    hand.do("keydown", "ctrl", "click", "--repeat", 3, "--delay", 80, 5, "keyup", "ctrl", seconds=1)
    assert not layers.strokes.data.any()
    dab(9, 1)
    dab(9, 2)
    hand.key("shift+Left")
    assert sliders.note.text() == "Plane 7 of 12, time 1 of 2. Strokes on: 7, 10"
    _, times = sliders.axes.values()
    hand.move(times, times.rect().center() + QPoint(times.width() // 3, 0))
    hand.do("click", 1)
    hand.settle()
    assert session.plane == 18
    assert "quick model's" in hand.dock.status.text()
    assert np.mean(layers.overlays.labels.data == mask[5] + 1) > 0.8
    assert np.argwhere(read("strokes/v.tif").any(axis=(2, 3))).tolist() == [[0, 6], [0, 9]]


def test_a_huge_image_follows_the_view(hand_on):
    tile = stripes(0, (256, 256))[0][..., 0].copy()
    Path("images").mkdir()
    tiles = (tile for _ in range(32 * 32))
    tifffile.imwrite("images/huge.tif", tiles, shape=(8192, 8192), dtype="u1", tile=(256, 256))
    hand = hand_on()
    camera = hand.viewer.scene.camera
    camera.center, camera.zoom = (7300, 1150), 2
    until(lambda: hand.session.canvas.window.bottom == 8192)
    hand.drag((7250, 1060), (7350, 1060))
    hand.choose(1)
    hand.drag((7250, 1150), (7350, 1150))
    hand.settle()
    assert read("strokes/huge.tif")[7300, [1060, 1150]].tolist() == [1, 2]
    assert hand.dock.layers.overlays.labels.get_value((7200, 1060), world=True) == 1
    until(lambda: "overview" in hand.viewer.layers)


def test_napari_lists_the_plugin_and_it_paints():
    write_stripes("a.png")
    viewer = napari.Viewer()
    _, starter = viewer.window.add_plugin_dock_widget("hmfseg", "Paint")
    starter.images.value, starter.scribbles.value, starter.output.value = "none", "strokes", "m.hmf"
    starter.start.native.click()
    assert "none: cannot be read" in starter.message.text()
    starter.images.value = "images"
    starter.start.native.click()
    Hand(starter.dock).drag((10, 16), (54, 16))
    assert read("strokes/a.png")[32, 16] == 1
    viewer.layers.remove("strokes")
    assert "was closed" in starter.dock.messages.text()
    viewer.close()


def test_the_command_takes_up_strokes_and_saves_on_leaving():
    write_stripes("a.png")
    save("strokes/a_Labels.png", np.uint8(stripes()[1] * (np.arange(96) % 32 == 16)))
    options = "--unlabelled", "0", "--effort", "quick"
    process = start("paint", "images", "strokes", "-o", "model.hmf", *options)
    try:
        until(lambda: xdotool("search", "--onlyvisible", "--name", "hmfseg paint"))
        (window,) = xdotool("search", "--onlyvisible", "--name", "hmfseg paint")
        end = time.monotonic() + 180
        while process.poll() is None and time.monotonic() < end:  # keys are lost while it starts
            xdotool("windowfocus", window, "sleep", 1, "key", "ctrl+q", "sleep", 1, "key", "ctrl+q")
    finally:
        process.kill()
    output, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (0, False), errors
    assert "hmfseg segment model.hmf images" in output
    assert hmfseg.load("model.hmf").classes.values == (1, 2, 3)
    assert hmfseg.load("model.hmf").describe()["settings"]["effort"] == "quick"
    assert [path.name for path in Path("strokes").iterdir()] == ["a_Labels.png"]


def test_a_missing_screen_is_one_line():
    bare = {key: value for key, value in os.environ.items() if not key.endswith("DISPLAY")}
    command = [*PROGRAM, "paint", "images", "strokes", "-o", "model.hmf"]
    done = subprocess.run(command, env=bare, capture_output=True, text=True)
    (line,) = messages(done.stderr)
    assert (done.returncode, "needs a screen" in line) == (1, True)
    assert not Path("strokes").exists()
