"""One row of an evaluation in the making: its scores, gathered slice by slice."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.types import Array, Image, Spacing
from ..inference.noise import Regions, flattest, soft_tissue_regions
from ..scans.series import Slice
from .methods import Method
from .metrics import psnr_db, rmse_hu, ssim, window_psnr_db
from .probes import Layout, Probes
from .results import Row, ScanScores

_METRICS = {"psnr_db": psnr_db, "window_psnr_db": window_psnr_db, "ssim": ssim, "rmse_hu": rmse_hu}


@dataclass
class Noise:
    """The standard deviation of each scan, in regions that are flat in the full-dose scan."""

    per_scan_hu: list[float | None] = field(default_factory=list)
    _regions: list[Regions] = field(default_factory=list)

    def add(self, image: Image, reference: Image, inside: Array, spacing_mm: Spacing) -> None:
        full = Slice(reference, ~inside)
        self._regions.append(soft_tissue_regions(full, spacing_mm, image - reference))

    def end_scan(self) -> None:
        flat = flattest(self._regions)
        self.per_scan_hu.append(flat.noise_hu(share=1) if flat else None)
        self._regions.clear()

    def mean_hu(self, slices: Sequence[int]) -> float | None:
        """Over slices, like the scores; `slices` says how many each scan has."""
        of_scans = zip(self.per_scan_hu, slices, strict=True)
        of_slices = [hu for hu, count in of_scans if hu is not None for _ in range(count)]
        return float(np.mean(of_slices)) if of_slices else None


@dataclass
class Tally:
    method: Method
    blend: float
    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    seconds: list[float] = field(default_factory=list)
    settings: list[dict[str, float]] = field(default_factory=list)
    """One for each scan."""
    probes: Probes = field(default_factory=Probes)
    noise: Noise = field(default_factory=Noise)

    @property
    def name(self) -> str:
        return self.method.name + ("" if self.blend == 1 else f", blend {self.blend:g}")

    def add(self, image: Image, reference: Image, inside: Array, layout: Layout) -> None:
        for name, metric in _METRICS.items():
            self.scores[name].append(metric(image, reference, inside))
        self.probes.add_error(image - reference, layout)

    def row(self, slices: Sequence[int], headline: bool) -> Row:
        """`slices` says how many of each scan were scored."""
        summary: dict[str, Any] = {}
        for name, values in self.scores.items():
            summary[name] = float(np.mean(values))
            summary[f"{name}_sd"] = float(np.std(values, ddof=1)) if values[1:] else None
        per_scan = []
        for scan, (count, end) in enumerate(zip(slices, np.cumsum(slices), strict=True)):
            if count:
                means = {k: float(np.mean(v[end - count : end])) for k, v in self.scores.items()}
                noise_hu, setting = self.noise.per_scan_hu[scan], self.settings[scan]
                per_scan.append(ScanScores(scan + 1, noise_hu=noise_hu, setting=setting, **means))
        return Row(
            method=self.name,
            blend=float(
                np.mean([one.setting.get("blend", self.blend) for one in per_scan]).round(4)
            ),
            model=self.method.family if self.method.stages else None,
            stages=self.method.stages,
            headline=headline,
            noise_hu=self.noise.mean_hu(slices),
            seconds_per_slice=float(np.median(self.seconds)) if self.seconds else None,
            per_scan=per_scan,
            per_slice=dict(self.scores),
            **summary,
            **self.probes.fields(),
        )
