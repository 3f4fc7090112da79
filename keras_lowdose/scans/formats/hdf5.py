"""What ISMRMRD and MATLAB's version 7.3 share: HDF5, with complex numbers as `real` and `imag`."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from ...core.types import Array

_PARTS = ("real", "imag")


def opened(path: Path, mode: str = "r") -> Any:
    import h5py

    return h5py.File(path, mode, locking=False)  # many network mounts have no locks


def copied(source: Path, out: Path) -> Any:
    """A copy, open for changes."""
    shutil.copyfile(source, out)
    return opened(out, "r+")


def own_member(group: Any, name: str) -> Any:
    """None for one that is missing, or that would have us read and write another file."""
    import h5py

    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        return None
    member = group[name]
    is_elsewhere = isinstance(member, h5py.Dataset) and (member.external or member.is_virtual)
    return None if is_elsewhere else member


def dtype_of(dataset: Any) -> np.dtype[Any]:
    dtype = dataset.dtype
    return np.result_type(dtype["real"], np.complex64) if dtype.names == _PARTS else dtype


def read(dataset: Any) -> Array:
    dtype = dtype_of(dataset)
    return np.asarray(dataset.astype(_in_file(dtype))[()].view(dtype))


def replace(group: Any, name: str, values: Array) -> None:
    """In place where the shape allows, which keeps all else about the dataset."""
    old = group[name]
    if old.dtype.names == _PARTS:
        values = np.ascontiguousarray(values).view(_in_file(values.dtype))
    if old.shape == values.shape:
        old[...] = values
        return
    attributes, options = dict(old.attrs), {"dtype": old.dtype, "compression": old.compression}
    del old, group[name]
    group.create_dataset(name, data=values, **options).attrs.update(attributes)


def _in_file(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind != "c":
        return dtype
    return np.dtype([(part, np.finfo(dtype).dtype) for part in _PARTS])
