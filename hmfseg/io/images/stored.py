"""The numbers in a file, and what its header says of them. Images and masks both start here."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from hmfseg import limits
from hmfseg.arrays import Array, Bools
from hmfseg.errors import HmfsegError, InputError, LimitError
from hmfseg.io.images.header import Header
from hmfseg.threads import check_cancelled
from hmfseg.windows import Window

Key = TypeVar("Key", bound=Hashable)

METADATA_KEY = "hmfseg"  # the name under which a map that hmfseg wrote describes itself
DEFLATE_RATIO = 1032  # the most that deflate, and so PNG or gzip, can shrink anything
ORIENTATION_TAG = 274  # in EXIF and TIFF
_MOST_CACHE_BYTES = 2 * 2**30
# EXIF and TIFF orientations that, after any transposition, are upside down or mirrored.
_FLIP_ROWS, _FLIP_COLUMNS = (3, 4, 7, 8), (2, 3, 6, 7)


class Cache:
    """Decoded pieces of one file. Threads that want the same pieces share out the decoding."""

    def __init__(self) -> None:
        self._pieces: OrderedDict[Hashable, Future[Array]] = OrderedDict()
        self._lock = threading.Lock()

    def fetch(
        self, keys: Sequence[Key], decode: Callable[[Key], Array], capacity: int
    ) -> Iterator[tuple[Key, Array]]:
        """Yield each piece, in any order, and keep the `capacity` most recently used."""
        awaited = []
        for key in keys:
            with self._lock:
                is_new = key not in self._pieces
                if is_new:
                    self._pieces[key] = Future()
                piece = self._pieces[key]
                self._pieces.move_to_end(key)
                if len(self._pieces) > capacity:
                    self._pieces.popitem(last=False)
            if is_new:
                try:
                    piece.set_result(decode(key))
                except BaseException as error:  # other threads may be waiting for it
                    piece.set_exception(error)
            if piece.done():
                yield key, piece.result()
            else:
                awaited.append((key, piece))
        for key, piece in awaited:
            yield key, piece.result()

    def whole(self, decode: Callable[[], Array]) -> Array:
        """Return the pixels of a file that has to be decoded at once, and keep them."""
        return next(self.fetch([None], lambda _: decode(), 1))[1]

    def assemble(
        self,
        window: Window,
        chunks: Mapping[Key, tuple[Window, Array]],
        decode: Callable[[Key], Array],
        chunk_bytes: int,
        least_bytes: int = 0,
    ) -> None:
        """Copy a window out of the strips or tiles that it touches, decoding each one once.

        `chunks` has each one's place in the image, and the array of the window's shape that it
        fills. The next window to the right needs the same strips, or a column of the same tiles,
        so a few more than these are kept, or `least_bytes` if that is more.
        """
        wanted = max(len(chunks) * 5 // 4 + 2, least_bytes // chunk_bytes)
        targets = len({id(target) for _, target in chunks.values()})
        capacity = min(wanted, max(_MOST_CACHE_BYTES // chunk_bytes, targets))
        for key, chunk in self.fetch(list(chunks), decode, capacity):
            place, target = chunks[key]
            shared = place.overlap(window)
            target[shared.within(window).slices] = chunk[shared.within(place).slices]

    def clear(self) -> None:
        """Free all pieces."""
        with self._lock:
            self._pieces.clear()


Decode = Callable[[int, Window, Cache], Array]


class Selection(NamedTuple):
    """Which channels were chosen from an image."""

    numbers: tuple[int, ...]  # from 1
    among: int  # how many the image has


@dataclass(frozen=True, slots=True, eq=False)
class StoredImage:
    """An image as its file stores it: a header, and a function that decodes windows.

    It holds no pixels and no open file.
    """

    name: str
    header: Header
    bands: int
    dtype: np.dtype
    decode: Decode  # a plane's (rows, columns, bands), not turned
    windowed: bool = False
    orientation: int = 0  # as in EXIF; 0 if the file states none
    channel_axis: int | None = None  # its place among the stack's axes; None if it comes last
    palette: Array | None = None  # (entries, 3) uint8, or (entries, 4) with opacity
    has_display_table: bool = False  # `palette` and `black` only say how to show grey data
    bits: int = 8  # of each number, where it is fewer
    # Whether the last band is opacity. GDAL and tifffile say so of any fourth band.
    alpha: Literal["no", "yes", "maybe"] = "no"
    nodata: float | None = None
    guesses_nodata: bool = True  # where there is no such value
    footprint: Callable[[int, Window, Cache], Bools] | None = None  # upright; False at gaps
    # Upright; True under clouds and at tiles that were never scanned. Masks pay it no heed.
    obscured: Callable[[int, Window, Cache], Bools] | None = None
    # Upright (bands, rows, columns), where bands have gaps of their own: see `band_gaps.py`.
    band_gaps: Decode | None = None
    collar: Callable[[Window], Bools] | None = None  # True at the zeros around a scene
    transparent: tuple[int, ...] | None = None  # PNG's one transparent colour
    black: int | None = None  # the number that shows as black, if 0 shows as white
    cmyk: bool = False
    lossy: bool = False
    rounding: float = 0.0  # how far storing may have moved a whole number
    holds_codes: bool = False  # a mask made from shapes, whose negative numbers are kinds of gap
    background: int | None = 0  # the code that fills a mask's empty planes, if it has one
    is_partial: bool = False  # a mask that its coordinates place on only a part of the image
    metadata: str | None = None  # JSON, in a map that hmfseg wrote
    accepted: "StoredImage | None" = None  # of a mask: 1 where a model's labels were accepted
    needs_gdal: bool = False  # the file has georeferencing or codecs that its own reader lacks
    decode_band: Decode | None = None  # one band alone, if the only plane has a page for each
    selection: Selection | None = None  # if its bands are those that the user chose
    extents: tuple[Window, ...] = ()  # of a mosaic's scenes, between which there is no image
    notes: tuple[str, ...] = ()  # what was done to its files to make one image, for `train` to say
    # What has been measured of whole volumes, so that each plane need not measure it again.
    measured: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        rows, columns = self.header.shape
        if self.dtype.kind not in "buif":
            raise InputError(f"{self.name}: holds {self.dtype.name} values, not real numbers")
        if 0 in (rows, columns, self.bands, self.header.planes):
            raise InputError(f"{self.name}: has no pixels")
        check_limit(self.name, self.bands, limits.MAX_BANDS, "bands")
        check_limit(self.name, rows * columns, limits.MAX_PIXELS, "pixels")

    def read(self, plane: int, window: Window, cache: Cache) -> Array:
        """Read an upright window as (rows, columns, bands). The array must not be written to."""
        return self.upright(self.decode, plane, window, cache)

    def upright(self, decode: Decode, plane: int, window: Window, cache: Cache) -> Array:
        """Read an upright window through a function that takes windows as they are stored."""
        check_cancelled()
        rows, columns = self.header.shape
        top, left, bottom, right = window.top, window.left, window.bottom, window.right
        row_step = column_step = 1
        if self.orientation in _FLIP_ROWS:
            top, bottom, row_step = rows - bottom, rows - top, -1
        if self.orientation in _FLIP_COLUMNS:
            left, right, column_step = columns - right, columns - left, -1
        with reading(self.name):
            if is_transposed(self.orientation):
                numbers = decode(plane, Window(left, top, right, bottom), cache).swapaxes(0, 1)
            else:
                numbers = decode(plane, Window(top, left, bottom, right), cache)
        return numbers[::row_step, ::column_step]

    @property
    def nodata_is_unknown(self) -> bool:
        """Whether neither the file nor the user says which value is nodata."""
        return self.guesses_nodata and self.nodata is None

    def plane_name(self, plane: int) -> str:
        """Return the name of one plane, for messages."""
        return self.name if self.header.planes == 1 else f"{self.name} (plane {plane + 1})"


def is_transposed(orientation: int) -> bool:
    """Tell whether an EXIF orientation swaps rows and columns."""
    return orientation in (5, 6, 7, 8)


def check_limit(name: str, count: int, limit: int, what: str, advice: str = "") -> None:
    """Raise a LimitError if a file has more than `limit` of `what`."""
    if count > limit:
        raise LimitError(f"{name}: has {count:,} {what}, over the limit of {limit:,}{advice}")


def check_decodable(name: str, pixels: int, bytes_per_pixel: int) -> None:
    """Refuse a piece that is too large to decode at once."""
    advice = " for decoding at once; save it as a tiled TIFF"
    check_limit(name, pixels, limits.MAX_DECODED_PIXELS, "pixels", advice)
    check_limit(name, pixels * bytes_per_pixel, limits.MAX_DECODED_BYTES, "bytes", advice)


def damaged_error(name: str, detail: object) -> InputError:
    """Return the error for a file that is truncated or damaged."""
    return InputError(f"{name}: is truncated or damaged ({' '.join(str(detail).split())})")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in whatever a decoder raises. On damaged data that can be any exception."""
    try:
        yield
    except HmfsegError:
        raise
    except MemoryError as error:
        raise InputError(f"{name}: there is not enough memory to decode it") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: cannot be read: {error.strerror}") from error
        raise damaged_error(name, str(error) or type(error).__name__) from error
