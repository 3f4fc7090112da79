"""Time for each scan and peak memory of a cohort, beside one of ten times as many scans.

python benchmarks/cohort.py [SMALL]     # SMALL scans against ten times that; 20 by default
"""

import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from common import DATA, LOWDOSE, measure, print_machine

import keras_lowdose

LOOPED = 5


def write_cohort(folder: Path, count: int, hu: np.ndarray) -> Path:
    """Each scan is two 256 x 256 slices, so that what a scan costs beside its pixels shows."""
    for number in range(count):
        first = number % (len(hu) - 1)
        voxels = hu[first : first + 2, 128:384, 128:384].T.astype(np.int16)
        (folder / f"p{number:03d}").mkdir(parents=True)
        image = nibabel.Nifti1Image(voxels, np.diag([-0.7, -0.7, 3, 1]))
        image.to_filename(folder / f"p{number:03d}/ct.nii.gz")
    return folder


def main(small: int) -> None:
    print_machine()
    hu = keras_lowdose.read(DATA / "ct/L109_quarter_dose.zip").values
    with tempfile.TemporaryDirectory() as scratch:
        trees = {n: write_cohort(Path(scratch, str(n)), n, hu) for n in (small, 10 * small)}
        for command in ("denoise", "simulate"):
            for count, tree in trees.items():
                words = [*LOWDOSE, command, tree, f"{tree}-{command}", "--assume-hu"]
                first, again = measure(*words), measure(*words)
                each = f"{first.seconds / count:.3f} s a scan"
                print(f"{command}, {count} scans: {first}, {each}; the same again: {again}")
        scans = sorted(trees[10 * small].glob("*/ct.nii.gz"))[:LOOPED]
        costs = [
            measure(*LOWDOSE, "denoise", scan, f"{scratch}/{number}.nii.gz", "--assume-hu")
            for number, scan in enumerate(scans)
        ]
        print(f"denoise in a shell loop: {np.mean([c.seconds for c in costs]):.3f} s a scan")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
