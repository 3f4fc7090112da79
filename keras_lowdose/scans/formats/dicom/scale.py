"""Stored integers to real values and back, by a frame's rescale or its Modality LUT."""

import numpy as np
from pydicom.dataset import Dataset

from ....core.types import Array
from ...files import damaged
from .frames import Frame


def to_values(stored: Array, frame: Frame, dataset: Dataset) -> Array:
    if not has_lut(dataset):
        values = np.multiply(stored, frame.slope, dtype=np.float64)
        values += frame.intercept
        return values
    first, table = _lut(dataset, frame)
    return table[(stored.astype(np.int64) - first).clip(0, len(table) - 1)]


def to_stored(values: Array, frame: Frame, dataset: Dataset) -> Array:
    """Round to the source's own scale, and saturate at the ends of its stored bits."""
    signed, levels = bool(dataset.PixelRepresentation), 2**dataset.BitsStored
    lowest = -levels // 2 if signed else 0
    if has_lut(dataset):
        first, table = _lut(dataset, frame)
        outputs, places = np.unique(table, return_index=True)
        halfway = (outputs[:-1] + outputs[1:]) / 2
        stored = first + places[np.searchsorted(halfway, np.nan_to_num(values, nan=-np.inf))]
    else:
        stored = np.subtract(values, frame.intercept, dtype=np.float64)
        np.rint(np.divide(stored, frame.slope, out=stored), out=stored)
    stored[np.isnan(stored)] = lowest
    return stored.clip(lowest, lowest + levels - 1, out=stored).astype(stored_dtype(dataset))


def stored_dtype(dataset: Dataset) -> np.dtype[np.integer]:
    return np.dtype(f"<{'i' if dataset.PixelRepresentation else 'u'}{dataset.BitsAllocated // 8}")


def has_lut(dataset: Dataset) -> bool:
    return bool(dataset.get("ModalityLUTSequence"))


def _lut(dataset: Dataset, frame: Frame) -> tuple[int, Array]:
    """The first stored value that is mapped, and the value of each from there (PS3.3 C.11.1)."""
    try:
        item = dataset.ModalityLUTSequence[0]
        count, first, _ = (word & 0xFFFF for word in item.LUTDescriptor)
        count, entries = count or 2**16, item.LUTData
        if isinstance(entries, bytes):
            order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
            entries = np.frombuffer(entries, f"{order}u2" if len(entries) >= 2 * count else "u1")
        table = np.atleast_1d(entries)[:count].astype(np.uint16).reshape(count)
    except Exception as error:  # pydicom parses a value only when it is first used
        raise damaged(frame.file, "has a Modality LUT that is incomplete") from error
    if dataset.PixelRepresentation and first >= 2**15:
        first -= 2**16
    # The entries are unsigned by the standard, so air can only be there in two's complement.
    is_ct = dataset.get("Modality") == "CT"
    return first, (table.view(np.int16) if is_ct else table).astype(np.float64)
