"""The peer from masks: a small, plain U-Net in torch on raw pixels, trained for a given time."""

import time
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.sets import Problem, read_mask, read_pairs
from hmfseg.metrics import confusion

WIDTHS = 8, 16, 32, 64, 128
BATCH, SIDE, LEARNING_RATE = 4, 128, 0.02
_STEP = 2 ** (len(WIDTHS) - 1)  # the sides of its input are multiples of this


def block(inputs: int, outputs: int) -> nn.Sequential:
    """Make two 3 x 3 convolutions, each with batch normalisation and a ReLU."""
    layers: list[nn.Module] = []
    for width in inputs, outputs:
        convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
        layers += convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    return nn.Sequential(*layers)


def standardised(image: np.ndarray) -> np.ndarray:
    """Give each channel of an image a mean of 0 and a spread of 1, as is usual before a U-Net."""
    image = image - image.mean(axis=(0, 1), dtype=float)
    return (image / (image.std(axis=(0, 1)) + 1e-9)).astype(np.float32)


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(block(*pair) for pair in pairwise((channels, *WIDTHS)))
        self.up = nn.ModuleList(block(a + b, b) for a, b in pairwise(WIDTHS[::-1]))
        self.head = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, images: np.ndarray) -> torch.Tensor:
        """Map (images, rows, columns, channels) to (images, classes, rows, columns) logits."""
        rows, columns = images.shape[1:3]
        padded = np.pad(images, [(0, 0), (0, -rows % _STEP), (0, -columns % _STEP), (0, 0)], "edge")
        values = torch.from_numpy(padded).permute(0, 3, 1, 2)
        skips: list[torch.Tensor] = []
        for layer in self.down:
            skips.append(values := layer(functional.max_pool2d(values, 2) if skips else values))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            values = layer(torch.cat([functional.interpolate(values, scale_factor=2), skip], 1))
        return self.head(values)[..., :rows, :columns]


def fit(problem: Problem, seconds: float, seed: int) -> tuple[UNet, np.ndarray]:
    """Train on flipped crops for so many CPU seconds. Return the network and its classes' values.

    The clock leaves out importing torch and reading the files, which flatters the network.
    """
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    read = (each for pair in problem.train for each in read_pairs(pair))
    planes = [(standardised(image), mask) for image, mask in read if mask.min() < 255]
    counts = np.sum([np.bincount(mask.ravel(), minlength=256)[:255] for _, mask in planes], axis=0)
    values = np.flatnonzero(counts)
    weights = torch.tensor(counts[values] ** -0.5).float()  # or so brief a fit misses rare classes
    criterion = nn.CrossEntropyLoss(weights, ignore_index=-1)
    indices = np.full(256, -1)
    indices[values] = np.arange(len(values))
    side = min(SIDE, *(min(mask.shape) for _, mask in planes))
    areas = np.array([mask.size for _, mask in planes])

    def crop() -> tuple[np.ndarray, np.ndarray]:
        image, mask = planes[random.choice(len(planes), p=areas / areas.sum())]
        window = tuple(slice(at, at + side) for at in random.integers(np.add(mask.shape, 1 - side)))
        flips = tuple(np.flatnonzero(random.random(2) < (0.25, 0.5)).tolist())  # mostly upright
        return np.flip(image[window], flips), indices[np.flip(mask[window], flips)]

    network = UNet(planes[0][0].shape[2], len(values)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
    end = time.process_time() + seconds
    while (left := end - time.process_time()) > 0:
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * left / seconds
        images, masks = map(np.stack, zip(*(crop() for _ in range(BATCH)), strict=True))
        if masks.max() >= 0:
            loss = criterion(network(images), torch.tensor(masks))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return network.eval(), values


def confusions(problem: Problem, classes: int, seconds: float, seed: int) -> np.ndarray:
    """Train a network, and count its confusion on the test images."""
    network, values = fit(problem, seconds, seed)
    counts = np.zeros((classes, classes + 1), np.int64)
    for pair in problem.test:
        for (image, mask), truth in zip(read_pairs(pair), read_mask(pair[1]), strict=True):
            with torch.inference_mode():
                found = values[network(standardised(image)[None])[0].numpy().argmax(axis=0)]
            # A label on nodata is a miss, as in `evaluate`.
            counts += confusion(truth, np.where(mask == truth, found, 255), classes)
    return counts
