"""Running a frozen vision transformer on the CPU. It imports torch only once weights are found."""

import json
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.errors import WeightsError
from hmfseg.stages.features.pretrained.weights import Weights

DEPTHS = 2, 3, 4  # the layers that are read, in quarters: the middle knows texture, the end things
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_loading = threading.Lock()


class Backbone:
    """A pretrained vision transformer, with the normalisation of its inputs."""

    def __init__(self, folder: Path, name: str) -> None:
        try:
            self.network = _read_network(folder)
            described = folder / "preprocessor_config.json"
            light = _IMAGENET | (json.loads(described.read_bytes()) if described.exists() else {})
            self.mean, self.spread = (np.array(light[key], "f").reshape(3) for key in _IMAGENET)
        except Exception as error:  # each library has its own for a damaged file
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            raise WeightsError(f"{name}: cannot be loaded: {cause}") from error
        self.width: int = len(DEPTHS) * self.network.config.hidden_size

    def tokens(self, picture: Floats, cell: int) -> Floats:
        """Return the float16 (rows, columns, width) tokens of a normalised picture.

        The picture is (3, rows * cell, columns * cell).
        """
        import torch
        from torch.nn import functional

        if torch.get_num_threads() > 1:  # work is shared out by --jobs, on which no sum may depend
            torch.set_num_threads(1)
        config, (rows, columns) = self.network.config, (n // cell for n in picture.shape[1:])
        size = rows * config.patch_size, columns * config.patch_size
        options = {"interpolate_pos_encoding": True} if config.model_type == "vit" else {}
        with torch.inference_mode():
            batch = torch.from_numpy(picture)[None]
            batch = functional.interpolate(batch, size, mode="bicubic", antialias=True)
            found = self.network(batch, output_hidden_states=True, **options)
            inner = (found.hidden_states[config.num_hidden_layers * n // 4] for n in DEPTHS[:-1])
            layers = [functional.layer_norm(each, each.shape[-1:]) for each in inner]
            # The class token and any registers come first.
            tokens = torch.cat([*layers, found.last_hidden_state], -1)[0, -rows * columns :]
            return tokens.half().numpy().reshape(rows, columns, -1)


def load_backbone(weights: Weights) -> Backbone:
    """Load a network, once for each process however many threads ask."""
    with _loading:
        return _load(weights)


@lru_cache(maxsize=2)
def _load(weights: Weights) -> Backbone:
    return Backbone(weights.folder(), weights.name)


def _read_network(folder: Path) -> Any:
    import torch
    from transformers import AutoModel
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        network, report = AutoModel.from_pretrained(
            folder,
            local_files_only=True,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="sdpa",  # config.json could name a kernel to download
            dtype=torch.float32,
            output_loading_info=True,
        )
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler")):
        raise ValueError(f"its weights lack {missing[0]}")  # which would be left at random
    if network.config.num_channels != 3:
        raise ValueError("it does not take RGB images")
    return network.eval()
