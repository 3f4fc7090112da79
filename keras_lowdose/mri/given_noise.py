"""Read the scan of noise alone that the user gives."""

from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.types import Array
from ..scans.formats.arrays import Layout
from ..scans.in_memory import as_scan
from ..scans.series import Scan
from .denoise import Settings, check_size


def read_noise_scan(given: Any, settings: Settings) -> Array | None:
    """A path, image or array as [volume, slice, row, column]. Of its parts, the first serves."""
    if given is None:
        return None
    if settings.sigma is not None:
        raise InputError("`sigma=` and `noise_scan=` both set the noise. Give one of them.")
    scan = as_scan(given)
    if not isinstance(scan, Scan):
        volumes = Layout.of(scan, "The noise scan").to_volumes(scan)
    elif scan.source.parts == ("phase",):
        raise InputError(f"{scan.source.name} is a phase. Give its magnitude as `noise_scan=`.")
    else:
        is_first = [label.part == scan.source.parts[0] for label in scan.source.labels]
        volumes = scan.values.reshape(-1, *scan.source.shape[-3:])[is_first]
    check_size(volumes.shape, "The noise scan")
    return volumes.astype(np.complex64 if np.iscomplexobj(volumes) else np.float32)
