"""One small volume, and ways to store it."""

import nibabel
import numpy as np
import zarr

TRUTH = np.zeros((6, 32, 40), np.uint8)
TRUTH[:, 4:18, 6:22] = 1
VOLUME = (np.random.default_rng(0).normal(80, 25, TRUTH.shape) + 60 * TRUTH).clip(0, 255)
VOLUME = VOLUME.astype(np.uint8)
TURNS = [[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]
QUICK = "--emission", "gaussian", "--states", 2, "--block", 4, "--jobs", 1


def nifti(volume, turn=TURNS[0], step=0.8, kind=nibabel.Nifti1Image):
    return kind(volume.T, np.diag([0.5, 0.5, step, 1])).as_reoriented(np.array(turn))


def save_zarr(
    path, array, axes="zyx", version=2, step=0.8, unit="millimeter", translation=None, **options
):
    scale = {"type": "scale", "scale": [step if axis == "z" else 0.5 for axis in axes]}
    shift = [{"type": "translation", "translation": translation}] if translation else []
    multiscale = {
        "axes": [{"name": axis, "type": "space", "unit": unit} for axis in axes],
        "datasets": [{"path": "0", "coordinateTransformations": [scale, *shift]}],
    }
    stated = {"multiscales": [multiscale]}
    stated = {"ome": stated} if version == 3 else stated
    group = zarr.create_group(path, zarr_format=version, attributes=stated)
    group.create_array("0", data=array, **options)
