"""Draws what default settings remove from each real scan: python ct_removed.py OUT.png [MODEL]"""

import sys

import numpy as np
from common import DATA
from matplotlib.figure import Figure

import keras_lowdose

CT = DATA / "ct"
SCANS = [
    *(CT / name for name in ("odd/head_tilted.zip", "L109_quarter_dose.zip")),
    *sorted(CT.glob("low_dose/*.nii.gz")),
    *sorted(CT.glob("normal_dose/*.nii.gz")),
]
COLUMNS = 5


def main(out: str, model: str = "shipped") -> None:
    rows = -(-len(SCANS) // COLUMNS)
    figure = Figure(figsize=(4 * COLUMNS, 4.2 * rows), layout="constrained")
    for place, path in enumerate(SCANS, start=1):
        values = keras_lowdose.read(path).values
        before = values[len(values) // 2]
        removed = before - keras_lowdose.denoise(before, model)
        reach_hu = 3 * np.std(removed[before > -950])
        axes = figure.add_subplot(rows, COLUMNS, place, xticks=[], yticks=[])
        axes.imshow(removed, cmap="gray", vmin=-reach_hu, vmax=reach_hu)
        axes.set_title(f"{path.name}, ±{reach_hu:.0f} HU", fontsize="small")
    figure.savefig(out, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
