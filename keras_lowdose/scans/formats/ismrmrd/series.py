"""The images of an ISMRMRD file as a series, whose channels and counters are volumes."""

import copy
import math
from pathlib import Path

import numpy as np

from ....core.errors import InputError, NothingToDoError
from ....core.types import Array
from ...labels import Label
from .. import hdf5
from ..names import ISMRMRD_SUFFIXES
from ..variables.choice import choose
from ..volume_file import VolumeFile, unoriented_affine
from ..voxels import Voxels
from .group import Group, find_groups
from .layout import Placed, affine_of, into_volumes, place

_HDF5_START = b"\x89HDF"


class IsmrmrdSeries(VolumeFile):
    """Groups that hold different parts of one scan, such as magnitude and phase, are read as one.

    Images are numbered through those groups.
    """

    own_suffixes = ISMRMRD_SUFFIXES
    modality = "MR"
    across = 2

    @property
    def labels(self) -> list[Label]:
        return [self._label(number, coil) for number in self._order[:, 0] for coil in self._coils]

    def only(self, part: str) -> "IsmrmrdSeries":
        if self.parts == (part,):
            return self
        view = copy.copy(self)
        view._hold(self._order[[self._parts[number] == part for number in self._order[:, 0]]])
        view._lay_out()
        view.release()
        return view

    def write_own(self, voxels: Voxels, path: Path) -> None:
        """An average takes the place of the first repeat, and the others go."""
        channels, *matrix = self._groups[0].shape
        count, rest = divmod(math.prod(voxels.stored.shape[3:]), channels)
        if rest:
            raise InputError(
                f"{self.name} has {channels} channels, and {path.name} needs them all."
            )
        values, kept = self._read_images(), np.ones(len(self._headers), bool)
        new = voxels.stored.T.reshape(count, channels, -1, *matrix).swapaxes(1, 2)
        values = values.astype(np.result_type(values, new), copy=False)
        values[self._order[:count]], kept[self._order[count:]] = new, False
        ends = np.cumsum([len(group.headers) for group in self._groups])
        with hdf5.copied(self.path, path) as file:
            for group, end in zip(self._groups, ends, strict=True):
                own = slice(end - len(group.headers), end)
                group.write(file, values[own], kept[own])

    def _read_header(self) -> None:
        self.files = [self.path]
        with self.reading():
            self._groups = groups = self._choose_groups()
            self._headers = np.concatenate([group.headers for group in groups])
            self._metas = [meta for group in groups for meta in group.metas]
            self._parts = [part for group in groups for part in group.parts]
            self._coils, matrix = range(groups[0].shape[0]), groups[0].shape[:0:-1]
            pairs = enumerate(zip(self._headers, self._metas, strict=True))
            images = [place(number, header, meta, matrix) for number, (header, meta) in pairs]
            types = [np.result_type(g.dtype, float) if g.is_scaled else g.dtype for g in groups]
        volumes = into_volumes(self._headers, images, are_slices=matrix[2] == 1)
        if len(set(map(len, volumes))) > 1:
            raise InputError(
                f"{self.name} has volumes of {min(map(len, volumes))} and of "
                f"{max(map(len, volumes))} slices, so images are missing. Reconstruct it again."
            )
        self.dtype = np.result_type(*types)
        self._hold(np.array([[image.number for image in volume] for volume in volumes]))
        self._place(volumes, matrix)

    def _choose_groups(self) -> list[Group]:
        with self.path.open("rb") as stream:
            if stream.read(4) != _HDF5_START:
                raise NothingToDoError(
                    f"{self.path} is no HDF5 file. If it is an MRD stream, convert it with "
                    "ismrmrd_stream_to_hdf5.",
                    "no HDF5 file",
                )
        with hdf5.opened(self.path) as file:
            groups, has_raw = find_groups(file)
        if not groups and has_raw:
            raise NothingToDoError(
                f"{self.path} holds raw acquisitions (k-space) and no images. Reconstruct it "
                "first, as with ismrmrd_recon_cartesian_2d, Gadgetron or BART, and keep the phase.",
                "raw acquisitions: reconstruct them first",
            )
        if not groups:
            raise NothingToDoError(
                f"{self.path} holds no ISMRMRD images. Save the image as NIfTI, .mat or .npz.",
                "HDF5 file without ISMRMRD images",
            )
        parts = [part for group in groups for part in set(group.parts)]
        kinds = {(group.shape, len(group.headers), group.dtype.kind == "c") for group in groups}
        if self._asked is None and len(kinds) == 1 and len(set(parts)) == len(parts):
            return groups
        short = {group.name.rpartition("/")[2]: group for group in groups}
        is_short = len(short) == len(groups) and "/" not in (self._asked or "")
        named = short if is_short else {group.name: group for group in groups}
        return [named[choose(self.path, named, named, self._asked and self._asked.strip("/"))]]

    def _hold(self, order: Array) -> None:
        """`order` is [volume, slice], of image numbers."""
        self._order, (channels, depth, rows, columns) = order, self._groups[0].shape
        further = [count for count in (channels, len(order)) if count > 1]
        self._set_voxels((columns, rows, depth * order.shape[1], *further), self.dtype)

    def _place(self, volumes: list[list[Placed]], matrix: tuple[int, ...]) -> None:
        affine, first = affine_of(volumes, matrix), volumes[0][0]
        self.has_geometry = affine is not None
        # Where positions are stated and make no volume, the size is in doubt too: MaRGE gives all
        # slices one position, and their field of view in another unit.
        is_size_alone = first.plane is None and bool(np.all(first.voxel_mm > 0))
        self.has_spacing = self.has_geometry or is_size_alone
        if affine is None:
            affine = unoriented_affine(first.voxel_mm if is_size_alone else np.ones(3))
        self.affine_mm = affine

    def _label(self, number: int, coil: int) -> Label:
        header = self._headers[number]
        is_map = "Quantitative" in self._metas[number].get("DataRole", [])
        return Label(
            part=self._parts[number],
            map_of="quantitative" if is_map and self._parts[number] != "phase" else "",
            image_type=(f"set {header['set']}",),
            echo_number=float(header["contrast"]),
            coil=str(coil + 1),
            cardiac_phase=float(header["phase"]),
            temporal_position=float(header["repetition"]),
        )

    def _read_images(self) -> Array:
        with self.reading(), hdf5.opened(self.path) as file:
            return np.concatenate([group.read(file) for group in self._groups])

    def _load(self) -> Array:
        volumes = self._read_images()[self._order].swapaxes(1, 2)
        return volumes.reshape(self.stored_shape[::-1]).T
