"""The largest change in every slice of every CT scan, and a picture of each scan's worst slice.

python ct_removed.py OUT.png [MODEL]. Each scan also runs enlarged twofold, drawn in OUT_x2.png.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import DATA
from matplotlib.figure import Figure
from scipy import ndimage

import keras_lowdose
from keras_lowdose.scans.hounsfield import AIR_HU, PADDING_BELOW_HU

CT = DATA / "ct"
PATTERNS = (
    *("odd/*.zip", "odd/blank_ids_j2k", "odd/transfer_syntaxes/1.2.840.10008.1.2.dcm"),
    *("L109*", "low_dose/*", "normal_dose/*", "more_anatomy/*", "*/low/*", "*/full/*"),
)
COLUMNS = 8
WINDOW_IN_NOISE = 3


@dataclass(frozen=True)
class Worst:
    name: str
    index: int
    removed: np.ndarray
    noise_hu: float

    @property
    def change_hu(self) -> float:
        return float(np.abs(self.removed).max())

    def __str__(self) -> str:
        ratio = self.change_hu / self.noise_hu
        return f"{self.name}\nslice {self.index + 1}: {self.change_hu:.0f} HU, {ratio:.1f} × noise"


def enlarged(hu: np.ndarray) -> np.ndarray:
    return ndimage.zoom(np.where(hu > PADDING_BELOW_HU, hu, AIR_HU), 2, np.float32)


def worst_slices(model: str) -> Iterator[tuple[Worst, Worst]]:
    """Of each scan as it is, and enlarged. Both go by the noise of the first."""
    for path in (path for pattern in PATTERNS for path in sorted(CT.glob(pattern))):
        scan, name = keras_lowdose.read(path), str(path.relative_to(CT))
        noise_hu = keras_lowdose.measure_noise(scan, assume_hu=True) or np.nan
        pair = []
        for resize in (np.asarray, enlarged):
            removed = (
                hu - keras_lowdose.denoise(hu, model, assume_hu=True)
                for hu in map(resize, scan.values)
            )
            every = (Worst(name, index, one, noise_hu) for index, one in enumerate(removed))
            pair.append(max(every, key=lambda worst: worst.change_hu))
        print(f"{pair[0]}; enlarged {pair[1].change_hu:.0f} HU".replace("\n", " "), flush=True)
        yield pair[0], pair[1]


def draw(scans: tuple[Worst, ...], out: Path) -> None:
    rows = -(-len(scans) // COLUMNS)
    figure = Figure(figsize=(3 * COLUMNS, 3.3 * rows), layout="constrained")
    for place, worst in enumerate(scans, start=1):
        reach_hu = WINDOW_IN_NOISE * np.nan_to_num(worst.noise_hu, nan=worst.removed.std())
        axes = figure.add_subplot(rows, COLUMNS, place, xticks=[], yticks=[])
        axes.imshow(worst.removed, cmap="gray", vmin=-reach_hu, vmax=reach_hu)
        axes.set_title(str(worst), fontsize="x-small")
    figure.savefig(out, dpi=130)


def main(out: str, model: str = "shipped") -> None:
    for scans, tail in zip(zip(*worst_slices(model), strict=True), ("", "_x2"), strict=True):
        draw(scans, Path(out).with_stem(Path(out).stem + tail))
        ratios = [worst.change_hu / worst.noise_hu for worst in scans]
        print(
            f"{len(scans)} scans{tail}: largest change over the noise {np.nanmedian(ratios):.1f} "
            f"at the median, {np.nanmax(ratios):.1f} at most; {np.isnan(ratios).sum()} unmeasured"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
