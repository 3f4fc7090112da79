"""What an arriving object is: an image of some CT series, or something to drop."""

import hashlib
import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

import pydicom
from pydicom import uid
from pydicom.dataset import Dataset

from ..core.errors import InputError
from ..scans.files import File
from ..scans.formats.dicom.header import SOP_CLASSES, Instance, read_instance
from ..scans.formats.dicom.provenance import is_denoised
from .log import without_quotes

CT_CLASSES = frozenset(one for one, modality in SOP_CLASSES.items() if modality == "CT")
_SERIES = ("StudyInstanceUID", "SeriesInstanceUID", "PatientID")
_FOR_A_BLANK_SERIES_UID = ("SeriesNumber", "SeriesDescription", "ConvolutionKernel")
_ADDED_BYTES_A_FRAME = 2048
"""More than a result's header gains by naming its source and its maker."""


@dataclass(frozen=True)
class Identity:
    """The key is a digest: safe as a file name, whatever the header holds."""

    series_key: str
    label: str
    skip_reason: str
    result_bytes: int = 0


def identify(stream: IO[bytes], sop_class: uid.UID, syntax: uid.UID, caller: str) -> Identity:
    """A damaged image is kept where its series is known, to be set aside with its cause."""
    size = stream.seek(0, os.SEEK_END)
    file = File("object", PurePosixPath("object"), size, lambda: nullcontext(_rewound(stream)))
    try:
        try:
            verdict = read_instance(file)
        except InputError:
            if syntax == uid.DeflatedExplicitVRLittleEndian:  # it may inflate past any limit
                raise
            verdict = None
        header = pydicom.dcmread(_rewound(stream), stop_before_pixels=True)
        if not (header.get("SOPClassUID") or header.get("Rows")):
            raise InputError("The data set is not a DICOM object.")
        stand_ins = () if header.get("SeriesInstanceUID") else _FOR_A_BLANK_SERIES_UID
        series_key = _digest(header, *_SERIES, *stand_ins)
        result_bytes = _result_bytes(header, stream.tell()) if isinstance(verdict, Instance) else 0
        label, is_ours = label_of(header, caller), is_denoised(header)
    except Exception as error:  # pydicom raises many kinds on a damaged header
        if sop_class in CT_CLASSES:
            raise InputError("The header cannot be read.") from error
        return Identity("", f"A series from {caller}", _kind(sop_class))

    if sop_class not in CT_CLASSES:
        reason = _kind(sop_class)
    elif is_ours:
        reason = "denoised already"
    elif isinstance(verdict, str):
        reason = without_quotes(verdict)
    else:
        reason = "localizer (scout)" if verdict and verdict.is_localizer else ""
    return Identity(series_key, label, reason, result_bytes)


def label_of(header: Dataset, caller: str) -> str:
    """What the log calls a series. Its description is free text, in which names do turn up."""
    try:
        return f"Series {int(header.SeriesNumber)} from {caller}"
    except (AttributeError, TypeError, ValueError, OverflowError):
        return f"A series from {caller}"


def _result_bytes(header: Dataset, header_bytes: int) -> int:
    frame_bytes = header.Rows * header.Columns * header.BitsAllocated // 8 + _ADDED_BYTES_A_FRAME
    return int(header_bytes + int(header.get("NumberOfFrames") or 1) * frame_bytes)


def _kind(sop_class: uid.UID) -> str:
    return sop_class.name if sop_class.keyword else "private DICOM object"


def _digest(header: Dataset, *keywords: str) -> str:
    values = "\n".join(str(header.get(keyword) or "") for keyword in keywords)
    return hashlib.sha256(values.encode(errors="backslashreplace")).hexdigest()[:24]


def _rewound(stream: IO[bytes]) -> IO[bytes]:
    stream.seek(0)
    return stream
