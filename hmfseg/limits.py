"""The sizes past which input is refused. docs/inputs.md lists them for users."""

MAX_CLASSES = 254
MAX_BANDS = 2048
MAX_PAGES = 1_000_000  # planes times channels of one TIFF
MAX_PIXELS = 10**11  # one plane of a TIFF, which is read by windows
MAX_DECODED_PIXELS = 500_000_000  # one plane that has to be decoded whole
MAX_DECODED_BYTES = 4 * 2**30
MAX_CHUNK_BYTES = 160 * 2**20  # of a Zarr; admits the default of Dask, and takes 3 times that
MAX_MOSAIC_SPREAD = 20  # the pixels that a mosaic spans, over those of its scenes
MAX_SPARSE_MOSAIC = 2**30  # pixels, up to which its scenes may lie any distance apart
MAX_ENLARGING = 8  # along each side, to bring an image to a model's scale
MAX_SHRINKING = 64
MAX_JSON_BYTES = 2**30  # a file of shapes, which is parsed whole
MAX_TABLE_BYTES = 64 * 2**20  # a CSV file of points
MAX_POINTS_PER_CLASS = 100_000  # in a sample
MAX_MODEL_BYTES = 256 * 2**20  # a model file, unpacked
MAX_RING = 256  # pixels: the width of the ring round an object
MAX_STATES = 1024
MAX_MIXTURES = 64
MAX_BLOCK = 256
MAX_TREES = 4096
MAX_GAUSSIANS = 4096  # states times mixtures
MAX_TABLE_ENTRIES = 2**20  # one transition with several predecessors, written out in full
MAX_FRONTIER_ENTRIES = 2**26  # joint states that exact inference on a strip holds at once


def most_table_states(predecessors: int, entries: int = MAX_TABLE_ENTRIES) -> int:
    return int(entries ** (1 / (predecessors + 1)) + 1e-9)
