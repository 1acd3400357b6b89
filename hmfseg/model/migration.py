"""The index of an older model file, rewritten as the current format. Arrays keep their names."""

from typing import Any

Json = dict[str, Any]


def from_version_1(old: Json) -> Json:
    """Rewrite an index of version 1, adding the constants that were then in the code."""
    gaussian, network = old["gaussian"], old["network"]
    segmenter, scorer = _gaussian(gaussian), None
    notes = {"training": gaussian["training"], "em_steps": len(gaussian["objective"])}
    if network:
        segmenter, scorer, recipe = _network(network), segmenter, network["recipe"]
        notes = {"turns": recipe["turns"], "exposure_jitter": recipe["jitter"]}
    parts = {
        "segmenter": segmenter,
        "scorer": scorer,
        "training": old["training"] | {"notes": notes},
    }
    return {"classes": old["classes"], "images": {"value_range": old["value_range"]}, **parts}


def _gaussian(old: Json) -> Json:
    structure, block = old["geometry"]["structure"], old["geometry"]["block"]
    features = {
        "channels": old["channels"],
        "block": block,
        "levels": len(old["scalings"]),
        "fixed_grid": {True: [16, 22], False: None}[old["geometry"]["resample"]],
    }
    levels = zip(old["scalings"], old["emissions"], strict=True)
    emission = {"classes": old["class_count"], "owners": old["owners"]}
    return {
        "features": {"tag": "moments", "planes": 4, "octaves": 4} | features,
        "emission": {"tag": "gaussian", "levels": [a | b for a, b in levels]} | emission,
        "prior": {"tag": "tied", "structure": structure, "trees": 16, "overlap": 8}
        | old["transitions"],
        "refiner": {"tag": "whole-blocks"},
    }


def _network(old: Json) -> Json:
    features = {"tag": "pyramid", "detailed_planes": 4, "energy_floor": 2e-4}
    sizes = {key: old["recipe"][key] for key in ("block", "coarsest")}
    pixels = {"tag": "pixel-network", "radius": 3, "colour_planes": 2, "floor": 1e-3}
    return {
        "features": features | sizes | {"colours": old["colours"]},
        "emission": {"tag": "network"} | old["emission"],
        "prior": {"tag": "contrast", "bins": 16, "planes": 4, "overlap": 64} | old["context"],
        "refiner": pixels | old["pixel_stage"] if old["pixel_stage"] else {"tag": "bilinear"},
    }
