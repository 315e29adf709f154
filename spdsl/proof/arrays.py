"""Certificates as strict JSON. A long array is packed, since a tree can hold millions of numbers."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from spdsl.base.limits import require_memory

LONGEST_PLAIN = 24  # entries
KINDS = {"f": "<f8", "i": "<i4"}


def encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        kind = "f" if value.dtype.kind == "f" else "i"
        if 0 < value.size <= LONGEST_PLAIN and np.isfinite(value).all():
            return {"array": kind, "values": value.tolist()}
        packed = zlib.compress(value.astype(KINDS[kind]).tobytes(), level=1)
        return {"array": kind, "shape": value.shape, "packed": base64.b64encode(packed).decode()}
    if isinstance(value, dict):
        return {key: encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encoded(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return {"number": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "number" in value:
        return float(value["number"])
    if "array" not in value:
        return {key: decoded(item) for key, item in value.items()}
    kind = np.dtype(KINDS[value["array"]])
    if "values" in value:
        return np.array(value["values"], kind)
    require_memory(size := kind.itemsize * math.prod(map(int, value["shape"])), "the certificate")
    unpacked = zlib.decompressobj().decompress(base64.b64decode(value["packed"]), max(1, size))
    return np.frombuffer(unpacked, kind).reshape(value["shape"]).copy()
