"""Writers of small files in the microscopes' formats, after their published layouts."""

import json
import struct

import numpy as np


def numbers(*shape, dtype=np.uint16, seed=0):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def write_czi(path, tiles, names=None, um=0.5, step=2.0):
    """Each tile is its pixels and the keywords of pylibCZIrw's `write`."""
    from pylibCZIrw import czi

    path.parent.mkdir(exist_ok=True)
    with czi.create_czi(str(path), exist_ok=True) as file:
        for pixels, place in tiles:
            file.write(np.ascontiguousarray(np.atleast_3d(pixels)), **place)
        scales = {"scale_x": um * 1e-6, "scale_y": um * 1e-6, "scale_z": step * 1e-6}
        file.write_metadata(channel_names=dict(enumerate(names or ())), **scales)
    return path


def write_lif(path, *images):
    """Each image is an array, its axes, and the metres or seconds between indices along each."""
    elements, blocks = "", b""
    for number, (array, axes, steps) in enumerate(images):
        strides = dict(zip(axes, array.strides, strict=True))
        sizes = dict(zip(axes, array.shape, strict=True))
        colour = "S" if "S" in axes else "C"
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="{3 - index if colour == "S" else 0}" '
            f'Resolution="{array.itemsize * 8}" NameOfMeasuredQuantity="" Min="0" Max="255" '
            f'Unit="" LUTName="{("Blue", "Green", "Red")[index]}" IsLUTInverted="0" '
            f'BytesInc="{index * strides.get(colour, 0)}" BitInc="0"/>'
            for index in range(sizes.get(colour, 1))
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{" XYZTλ    M".index(axis)}" Origin="0" BitInc="0" '
            f'NumberOfElements="{size}" Length="{steps.get(axis, 1) * (size - 1)}" '
            f'Unit="{"s" if axis == "T" else "m" * (axis in steps)}" BytesInc="{strides[axis]}"/>'
            for axis, size in sizes.items()
            if axis != colour
        )
        name = f"MemBlock_{number}"
        elements += (
            f'<Element Name="Series{number}"><Data><Image><ImageDescription><Channels>{channels}'
            f"</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{array.nbytes}" MemoryBlockID="{name}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 14 + 2 * len(name), 42, array.nbytes, 42, len(name))
        blocks += name.encode("utf-16-le") + array.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children>'
        f"{elements}</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 42, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)
    return path


def write_nd2(path, array, names, um=0.5, step=2.0):
    """The array is (times, positions, planes, rows, columns, channels or colours)."""
    times, positions, planes, rows, columns, samples = array.shape
    frames = array.reshape(-1, rows, columns, samples)
    attributes = {"uiWidth": columns, "uiHeight": rows, "uiComp": samples}
    attributes |= {"uiWidthBytes": frames.strides[1], "uiSequenceCount": len(frames)}
    attributes |= {"uiBpcInMemory": 16, "uiBpcSignificant": 16}
    probe = {"pFluorescentProbe": {"m_sName": "dye"}}
    channels = {
        f"a{number}": {"sDescription": name, "uiCompCount": samples // len(names)} | probe
        for number, name in enumerate(names)
    }
    picture = {"bCalibrated": bool(um), "dCalibration": um or 0.1}
    picture["sPicturePlanes"] = {"uiCount": len(names), "sPlaneNew": channels}
    points = {f"i{number}": {"dPosX": 100.0 * number} for number in range(positions)}
    experiment = {}
    for kind, loop in (
        (4, {"uiCount": planes, "dZStep": step}),
        (2, {"Points": points}),
        (1, {"uiCount": times, "dStart": 0.0, "dPeriod": 1500.0, "dDuration": 0.0}),
    ):
        experiment = {"eType": kind, "uLoopPars": loop, "ppNextLevelEx": {"i0": experiment}}
    chunks = {
        "ND2 FILE SIGNATURE CHUNK NAME01!": b"Ver3.0".ljust(64, b"\0"),
        "ImageAttributesLV!": _nd2_values(attributes, "SLxImageAttributes"),
        "ImageMetadataSeqLV|0!": _nd2_values(picture, "SLxPictureMetadata"),
        "ImageMetadataLV!": _nd2_values(experiment, "SLxExperiment"),
        "CustomData|AcqTimesCache!": bytes(8 * len(frames)),
    }
    chunks |= {f"ImageDataSeq|{n}!": bytes(8) + one.tobytes() for n, one in enumerate(frames)}

    def chunk(name, data, room):
        header = struct.pack("<IIQ", 0xABECEDA, room, len(data))
        return header + name.encode().ljust(room, b"\0") + data

    body = index = b""
    for name, data in chunks.items():
        index += name.encode() + struct.pack("<QQ", len(body), len(data))
        body += chunk(name, data, 4072 if body else 32)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(body))
    path.write_bytes(body + chunk("ND2 FILEMAP SIGNATURE NAME 0001!", index, 32))
    return path


def _nd2_values(value, name):
    label = bytes([len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        body = b"".join(_nd2_values(one, key) for key, one in value.items())
        sizes = struct.pack("<IQ", len(value), 13 + len(label) + len(body))
        return b"\x0b" + label + sizes + body + bytes(8 * len(value))
    if isinstance(value, str):
        return b"\x08" + label + f"{value}\0".encode("utf-16-le")
    code, form = {bool: (1, "?"), int: (2, "<i"), float: (6, "<d")}[type(value)]
    return bytes([code]) + label + struct.pack(form, value)


def write_mrc(path, array, angstroms=(5, 5, 20), group=1, order="<", along=(1, 2, 3), depth=None):
    array = array.reshape(-1, *array.shape[-2:])
    counts, mode = array.shape[::-1], {"b": 0, "B": 0, "h": 1, "f": 2, "H": 6}[array.dtype.char]
    sampling = (*counts[:2], depth or counts[2])
    cell = np.multiply(sampling, angstroms)
    stated = *counts, mode, 0, 0, 0, *sampling, *cell, 90, 90, 90, *along
    header = struct.pack(f"{order}10i6f3i3fi", *stated, array.min(), array.max(), 0, group)
    header = header.ljust(208, b"\0") + b"MAP " + (b"DD" if order == "<" else b"\x11\x11")
    data = array.astype(array.dtype.newbyteorder(order)).tobytes()
    path.write_bytes(header.ljust(1024, b"\0") + data)
    return path


def write_dm3(path, *images, plotted=()):
    """Each image is an array, the step and unit of each axis, and perhaps its tags."""
    listed = []
    for array, steps, *tags in images:
        is_colour = array.dtype == np.uint8 and array.shape[-1] == 4
        array = array.view("<i4")[..., 0] if is_colour else array
        axes = [{"Origin": 0.0, "Scale": float(step), "Units": unit} for step, unit in steps[::-1]]
        data = {
            "Calibrations": {"Brightness": {"Units": ""}, "Dimension": axes},
            "Data": array,
            "DataType": 23 if is_colour else {"H": 10, "f": 2}[array.dtype.char],
            "Dimensions": list(array.shape[::-1]),
        }
        listed.append({"ImageData": data, "ImageTags": tags[0] if tags else {"Note": "none"}})
    indices = range(len(images))
    root = {
        "DocumentObjectList": [
            {"ImageDisplayType": 3 if index in plotted else 1, "ImageSource": index}
            for index in indices
        ],
        "ImageSourceList": [{"ImageRef": index} for index in indices],
        "ImageList": listed,
    }
    body = _dm3_group(root)
    path.write_bytes(struct.pack(">3i", 3, len(body), 1) + body + bytes(8))
    return path


def _dm3_group(group):
    entries = group.items() if isinstance(group, dict) else [("", value) for value in group]
    body = struct.pack(">BBi", 0, 1, len(group))
    for name, value in entries:
        is_group = isinstance(value, dict | list)
        body += struct.pack(">BH", 20 if is_group else 21, len(name)) + name.encode()
        if is_group:
            body += _dm3_group(value)
        elif isinstance(value, int | float):
            code, form = (3, "<i") if isinstance(value, int) else (7, "<d")
            body += b"%%%%" + struct.pack(">2i", 1, code) + struct.pack(form, value)
        else:
            array = np.array(list(map(ord, value)), "<u2") if isinstance(value, str) else value
            code = {"H": 4, "f": 6, "i": 3}[array.dtype.char]
            body += b"%%%%" + struct.pack(">4i", 3, 20, code, array.size) + array.tobytes()
    return body


def write_ser(path, frames, step):
    """TIA stores the bottom row first."""
    count, rows, columns = frames.shape
    dimension = struct.pack("<IddII", count, 0, 1, 0, 6) + b"Number" + struct.pack("<I", 0)
    table = 30 + len(dimension)
    header = struct.pack("<3H6I", 0x4949, 0x197, 0x210, 0x4122, 0x4152, count, count, table, 1)
    calibration = struct.pack("<ddIddIHII", 0, step, 0, 0, step, 0, 2, columns, rows)
    tag = struct.pack("<HHI", 0x4152, 0, 0)
    elements = [calibration + frame[::-1].tobytes() + tag for frame in frames]
    starts = table + 8 * count + len(elements[0]) * np.arange(count)
    offsets = np.array([starts, starts + len(elements[0]) - len(tag)], "<u4")
    path.write_bytes(header + dimension + offsets.tobytes() + b"".join(elements))
    return path


def write_berkeley_emd(path, array, axes):
    """Each axis is a name, a step and a unit."""
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs.update(version_major=0, version_minor=2)
        group = file.create_group("data/image")
        group.attrs["emd_group_type"] = 1
        group["data"] = array
        for number, (size, (name, step, unit)) in enumerate(zip(array.shape, axes, strict=True), 1):
            group[f"dim{number}"] = np.arange(size) * step
            group[f"dim{number}"].attrs.update(name=name, units=unit)
    return path


def write_velox_emd(path, *images, has_spectra=False):
    """Each image is (frames, rows, columns), its pixels' side and that side's unit."""
    import h5py

    with h5py.File(path, "w") as file:
        file["Version"] = [json.dumps({"format": "Velox", "version": "9"}).encode()]
        file.create_group("Operations")
        if has_spectra:
            file.create_group("Data/SpectrumImage")
            file.create_group("Presentation/Displays/ImageDisplay")
        for number, (frames, side, unit) in enumerate(images):
            sides = {"height": side, "width": side}
            stated = {
                "BinaryResult": {"PixelSize": sides, "PixelUnitX": unit},
                "Acquisition": {"AcquisitionStartDatetime": {"DateTime": "1500000000"}},
                "Detectors": {},
                "Scan": {"FrameTime": "0.25"},
            }
            group = file.create_group(f"Data/Image/{number}")
            group.create_dataset(
                "Data", data=np.moveaxis(frames, 0, 2), chunks=(*frames.shape[1:], 1)
            )
            group["Metadata"] = np.frombuffer(json.dumps(stated).encode(), np.uint8)[:, None]
    return path
