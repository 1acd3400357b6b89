"""Make the folders beside this file. Run it here, with hmfseg 0.2.0."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from hmfseg.io.training_data.reading import read_training_set
from hmfseg.paint.session import Session
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window

BOXES = {"pore": [[2, 2], [8, 8]], "crack": [[12, 2], [20, 8]]}

for folder in "images", "masks", "shapes":
    Path(folder).mkdir()
for seed, name in enumerate("abc"):
    pixels = np.random.default_rng(seed).integers(0, 256, (16, 24), np.uint8)
    Image.fromarray(pixels).save(f"images/{name}.png")
layer = np.zeros((16, 24, 4), np.uint8)
layer[2:4, 2:20], layer[6:8, 2:20] = (255, 0, 0, 255), (0, 0, 255, 255)
for name in "ab":
    Image.fromarray(layer).save(f"masks/{name}.png")
    shapes = [{"label": one, "points": at, "shape_type": "rectangle"} for one, at in BOXES.items()]
    Path(f"shapes/{name}.json").write_text(
        json.dumps({"shapes": shapes, "imagePath": f"{name}.png"})
    )

for folder in "masks", "shapes":
    with Session("images", folder, "unsaved.hmf", pause=None, jobs=1) as session:
        session.rename_class(2, "renamed")
        session.add_class()
        for image in 0, 2:
            session.open(image)
            numbers = session.strokes()
            numbers[3], numbers[12], numbers[7] = 1, session.brushes.each[-1].number, 0
            session.paint(numbers)
    found = read_training_set("images", folder, TrainSettings())
    labels = [each.labels().read(Window.whole(each.shape)) for each in found.examples]
    Image.fromarray(np.vstack(labels)).save(f"{folder}.png")
    classes = found.classes.values, found.classes.names, found.classes.colours
    Path(f"{folder}.json").write_text(json.dumps(classes) + "\n")
