"""`hmfseg.Model` and `hmfseg.load`."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg import settings
from hmfseg.api.calls import options_of, public
from hmfseg.api.inputs import Image, LabelMap, label_map, one_image
from hmfseg.api.paths import FilePath, as_path
from hmfseg.api.segmentation import Segmentation
from hmfseg.arrays import UNLABELLED, Bools
from hmfseg.classes import Classes
from hmfseg.errors import ArgumentError, InputError, UnfamiliarWarning
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.named_axes import NamedAxes, axes_of, has_named_axes, open_named
from hmfseg.io.opening import open_stored
from hmfseg.model import pipeline
from hmfseg.model.familiarity import NAMED_SHARE
from hmfseg.model.inputs import open_input
from hmfseg.units import Overrides
from hmfseg.windows import Window


class Model:
    """A trained model, as `hmfseg.train` and `hmfseg.load` return it. It can be pickled."""

    __slots__ = ("_pipeline",)

    def __init__(self, trained: pipeline.Pipeline) -> None:
        if not isinstance(trained, pipeline.Pipeline):
            raise ArgumentError("a Model is made by hmfseg.train, or read by hmfseg.load")
        self._pipeline = trained

    def __repr__(self) -> str:
        described = self.describe()
        sizes = f"channels={described['channels']}, classes={len(self.classes)}"
        return f"<hmfseg.Model: {described['settings']['emission']}, {sizes}>"

    @property
    def classes(self) -> Classes:
        """The classes' `values`, `names` and `colours`, and the `unlabelled` value."""
        return self._pipeline.classes

    @public
    def segment(
        self,
        image: Image,
        *,
        region: LabelMap | None = None,
        probabilities: bool | None = None,
        state_map: bool = False,
        rule: settings.Rule = "global",
        order: int | None = None,
        trees: int | None = None,
        seed: int = 0,
        tile: int | None = None,
        channels: settings.Channels | None = None,
        pixel_size: str | None = None,
        nodata: float | str | None = None,
        combine: settings.Combination | None = None,
        jobs: int | None = None,
    ) -> Segmentation:
        """Label each pixel of one image or stack.

        Parameters
        ----------
        image : path or array
            A file, an `xarray.DataArray`, or an array of (rows, columns) or (rows, columns,
            channels). For a model of volumes, an array may start with an axis of planes.
        region : path or array, optional
            Shapes or a mask. Pixels outside get no class, but still serve as context.
        probabilities : bool, optional
            False saves memory. By default they are kept, except under `rule="viterbi"`.
        state_map : bool
            Keep each pixel's hidden state.
        rule : {"global", "closest", "block", "sequential", "look-ahead", "viterbi"}
            How much context decides a block: `"closest"` uses none.
        order : int, optional
            The number of steps of `rule="block"`.
        trees : int, optional
            How many dependency trees to draw.
        seed : int
            The seed of all random draws.
        tile : int, optional
            The side of a tile, in pixels.
        channels : str, int or list, optional
            Use these channels, by name or by number from 1. The default is those of training.
        pixel_size : str, optional
            Such as `"0.5um"`, or `"0.5,0.5,2um"` for a volume, in place of what the image says.
        nodata : float or "none", optional
            The number that marks pixels with no data.
        combine : {"bands", "dates", "mosaic", "planes"}, optional
            Read the files of a folder as the bands or the planes of one image.
        jobs : int, optional
            The number of cores to use. The default is all that are usable.

        Returns
        -------
        Segmentation
            The labels, and how sure the model is of them.

        Warns
        -----
        UnfamiliarWarning
            If much of the image is unlike anything in training.

        Examples
        --------
        >>> result = model.segment(image)
        >>> result.labels.shape, result.probabilities.shape
        ((64, 64), (64, 64, 2))
        """
        options = options_of(settings.SegmentSettings, locals())
        if probabilities is None:
            options["probabilities"] = settings.checked("rule", rule) != "viterbi"
        overrides = settings.SegmentSettings(**options).overrides
        given = one_image(image, "image")
        stored = self._open(given, overrides)
        axes = axes_of(given, stored.name) if has_named_axes(given) else None
        source = given if isinstance(given, Path) else None
        outside = None if region is None else _outside(region, stored, source, axes, overrides)
        found = self._pipeline.segment(stored, jobs=jobs, **options)
        for array, blank in (
            (found.indices, UNLABELLED),
            (found.confidence, np.nan),
            (found.probabilities, np.nan),
            (found.unfamiliar, False),
        ):
            if array is not None and outside is not None:
                array[outside] = blank
        if found.unfamiliar is not None:
            _warn_if_unfamiliar(stored.name, found.unfamiliar, found.indices != UNLABELLED)
        header = stored.header.as_volumes() if self._pipeline.sees_volumes else stored.header
        arrays = found.labels, found.probabilities, found.confidence, found.states, found.unfamiliar
        return Segmentation(*arrays, self.classes, header, source and source.absolute(), axes)

    @public
    def score(
        self,
        image: Image,
        *,
        estimator: settings.Estimator | None = None,
        method: settings.Method = "forward",
        trees: int | None = None,
        seed: int = 0,
        channels: settings.Channels | None = None,
        pixel_size: str | None = None,
        nodata: float | str | None = None,
        combine: settings.Combination | None = None,
        jobs: int | None = None,
    ) -> float:
        """Compute how likely an image is under the model.

        Parameters
        ----------
        image : path or array
            As for `segment`.
        estimator : {"unique", "dual", "average", "bethe"}, optional
            How the likelihood is estimated from dependency trees.
        method : {"forward", "viterbi"}
            Sum over the hidden states, or take the best.
        trees : int, optional
            How many dependency trees to draw.
        seed : int
            The seed of all random draws.
        channels : str, int or list, optional
            As for `segment`.
        pixel_size : str, optional
            As for `segment`.
        nodata : float or "none", optional
            As for `segment`.
        combine : {"bands", "dates", "mosaic", "planes"}, optional
            As for `segment`.
        jobs : int, optional
            The number of cores to use. The default is all that are usable.

        Returns
        -------
        float
            log P(image | model), in nats.

        Examples
        --------
        >>> model.score(image) > model.score(image ** 2)
        True
        """
        options = options_of(settings.ScoreSettings, locals())
        overrides = settings.ScoreSettings(**options).overrides
        stored = self._open(one_image(image, "image"), overrides)
        return float(self._pipeline.score(stored, jobs=jobs, **options))

    @public
    def save(self, path: FilePath, overwrite: bool = True) -> None:
        """Write the model file. If that fails, an earlier file stays whole.

        Parameters
        ----------
        path : path
            The file to write, by custom with the ending `.hmf`.
        overwrite : bool
            Whether an existing file is replaced.

        Examples
        --------
        >>> model.save("model.hmf")
        """
        self._pipeline.save(as_path(path, "path"), settings.checked("overwrite", overwrite))

    def describe(self) -> dict[str, Any]:
        """Describe the model's classes, settings and held-out scores.

        Returns
        -------
        dict
            What `hmfseg info --json` prints.

        Examples
        --------
        >>> model.describe()["channels"]
        1
        """
        return self._pipeline.describe()

    def _open(self, image: Any, overrides: Overrides) -> StoredImage:
        channels = self._pipeline.channels
        if has_named_axes(image):
            return open_named(image, "the array", overrides)
        if isinstance(image, Path):
            return open_stored(image, overrides=self._pipeline.overrides_for(overrides))
        return open_input(image, overrides, channels, self._pipeline.depth is not None).stored


@public
def load(path: FilePath) -> Model:
    """Read a model file.

    Parameters
    ----------
    path : path
        A file that `Model.save` or `hmfseg train` wrote, in this release or an earlier one.

    Returns
    -------
    Model
        The model.

    Examples
    --------
    >>> model.save("model.hmf")
    >>> hmfseg.load("model.hmf")
    <hmfseg.Model: gaussian, channels=1, classes=2>
    """
    return Model(pipeline.load(as_path(path, "path")))


def _outside(
    region: Any, image: StoredImage, source: Path | None, axes: NamedAxes | None, own: Overrides
) -> Bools:
    """Return which pixels of an image lie outside a region."""
    from hmfseg.batch.regions import pair_regions  # late, for a quick start
    from hmfseg.io.labels.regions import Region

    region = region if isinstance(region, Segmentation) else one_image(region, "region")
    mask = label_map(region, "the region", axes)
    if isinstance(mask, Path) and source:  # a folder may have a region for each image
        paired, failures = pair_regions([FoundFile(source, Path(source.name))], mask, own)
        if not paired:
            raise InputError(
                failures[0].error if failures else f"{source}: has no region in {mask}"
            )
        (mask,) = paired.values()
    marked, header = Region(image, mask), image.header
    planes = [marked.outside(plane, Window.whole(header.shape)) for plane in range(header.planes)]
    return np.reshape(planes, header.stack_shape + header.shape)


def _warn_if_unfamiliar(name: str, unfamiliar: Bools, labelled: Bools) -> None:
    share = np.count_nonzero(unfamiliar) / (np.count_nonzero(labelled) or 1)
    if share > NAMED_SHARE:
        message = (
            f"{name}: {share:.0%} of it is unfamiliar, unlike anything in training; "
            "check its labels, or train on images like it"
        )
        warnings.warn(message, UnfamiliarWarning, stacklevel=4)
