"""Time for each scan and peak memory of an MR cohort, beside one of ten times as many scans.

python benchmarks/mri_cohort.py [SMALL]     # SMALL scans against ten times that; 5 by default
"""

import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from common import LOWDOSE, measure, print_machine
from mri_cases import load


def write_cohort(folder: Path, count: int, scan: np.ndarray) -> Path:
    """Small magnitudes of several sizes, so that what a scan costs beside its voxels shows."""
    for number in range(count):
        side, first = 64 + 4 * (number % 5), number % (scan.shape[2] - 3)
        voxels = np.abs(scan[:side, :side, first : first + 4])
        path = folder / f"sub-{number}/anat/sub-{number}_T2w.nii.gz"
        path.parent.mkdir(parents=True)
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)
    return folder


def main(small: int) -> None:
    print_machine()
    scan = load("brain_t2/noisy")
    with tempfile.TemporaryDirectory() as scratch:
        for count in sorted({1, small, 10 * small}):
            tree = write_cohort(Path(scratch, str(count)), count, scan)
            cost = measure(*LOWDOSE, "denoise-mri", tree, f"{tree}-out")
            print(f"{count} scan(s): {cost}, {cost.seconds / count:.2f} s a scan")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
