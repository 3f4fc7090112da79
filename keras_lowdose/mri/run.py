"""One scan's volumes from stored parts to denoised parts, with the figures that go with them."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from ..core.progress import Progress, silent
from ..core.threads import cpu_device
from ..core.types import Array
from ..scans.geometry import Plane
from ..scans.series import Derivation
from .checks import check_volumes
from .denoise import DEFAULT_METHOD, Result, Settings, denoise_volumes
from .outcome import VolumeNoise
from .parts import Denoised, Parts, denoise_parts
from .repeats import gain_by_repeats_db

log = logging.getLogger(__name__)

Origin = tuple[str, int]
"""A scan's name, and the number of a volume in it, from 1."""


@dataclass
class Run:
    """Denoises scan after scan, and collects their `noise`.

    With `judge`, each volume's result is scored by the other repeats. Once they are joined or
    averaged, none is independent of it, so `judge_first` denoises the first once more, by itself.
    """

    settings: Settings
    progress: Progress = silent
    judge: bool = False
    judge_first: bool = False
    noise_scan: Array | None = None
    noise: list[VolumeNoise] = field(default_factory=list)

    @property
    def device(self) -> str:
        if self.settings.method == DEFAULT_METHOD:
            return cpu_device()
        from ..core.backend import tensorflow_device

        return tensorflow_device()

    def derivation(self, is_average: bool) -> Derivation:
        return replace(self.settings, average=is_average).derivation

    def denoise(
        self,
        parts: Parts,
        name: str,
        origins: Sequence[Origin] = (),
        *,
        planes: Sequence[Plane] | None = None,
        map_of: str = "",
        may_be_repeats: bool = True,
    ) -> Denoised:
        """`map_of` names the quantity where the values are a map, which has no noise floor."""

        if self.settings.average and all(len(volumes) == 1 for volumes in parts.values()):
            log.info(
                "%s is one volume, so nothing is averaged. Repeats in separate files are "
                "averaged where `source=` is their folder and the output is one file.",
                name,
            )

        def denoise(volumes: Array, part: str) -> Result:
            is_signed = part in ("real", "imaginary")
            settings = self.settings
            if map_of or is_signed:
                settings = replace(settings, remove_floor=False)
            result = self._denoise(volumes, settings, name)
            is_judged = self.judge and may_be_repeats
            gains = self._gains(volumes, result, settings, name) if is_judged else []
            places = origins or [(name, index + 1) for index in range(len(volumes))]
            checks = check_volumes(result, [number for _, number in places], planes, settings.blend)
            for index, found in enumerate(result.noise):
                if map_of:
                    found = replace(found, coils_source=f"its being a map ({map_of})")
                made_of = "complex" if part == "magnitude" and np.iscomplexobj(volumes) else part
                gain_db = gains[index] if index < len(gains) else None
                figures = {**asdict(found), "gain_db": gain_db, "check": checks[index]}
                self.noise.append(VolumeNoise(*places[index], made_of, **figures))
            return result

        return denoise_parts(parts, denoise, name)

    def _gains(
        self, volumes: Array, result: Result, settings: Settings, name: str
    ) -> list[float | None]:
        is_mixed = settings.average or settings.joins
        if len(volumes) == 1 or (is_mixed and not self.judge_first):
            return []
        sigma = np.array([found.sigma for found in result.noise])
        if not sigma.all():  # an empty volume
            return []
        if is_mixed:
            result = self._denoise(volumes[:1], settings, name)
        return gain_by_repeats_db(volumes, result.with_floor, sigma)

    def _denoise(self, volumes: Array, settings: Settings, name: str) -> Result:
        return denoise_volumes(volumes, settings, name, self.progress, noise_scan=self.noise_scan)
