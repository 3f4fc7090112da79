"""`evaluate` on MR scans."""

import json

import numpy as np
import pytest
from builders import MR, noisy_pair, save_nifti, write_series
from mri_scans import CLEAN, PHASE, white

import keras_lowdose as kl

REFERENCE = 500 * CLEAN * PHASE
NOISY = REFERENCE + 10 * white()


@pytest.mark.parametrize("stored", [np.complex64, np.abs])
def test_scores_match_their_closed_forms(lowdose, tmp_path, stored):
    for name, values in {"ref": REFERENCE, "noisy": NOISY, "dark": 0.9 * REFERENCE}.items():
        save_nifti(tmp_path / f"{name}.nii", stored(values.T))
    sides = "--low", "noisy.nii", "--full", "ref.nii", "--result", "<dark>=dark.nii"
    run = lowdose("evaluate", *sides, "--json", "r.json", "--report", "r.html")
    noisy, dark = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert noisy["rmse"] == pytest.approx(10, rel=0.05)
    assert noisy["psnr_db"] == pytest.approx(20 * np.log10(900 / 10), abs=0.4)
    assert dark["bias_percent"] == pytest.approx(-10, abs=0.01)
    page = (tmp_path / "r.html").read_text()
    assert "No method gets closer" in run.out and "No method gets closer" in page
    assert "<dark>" not in page and page.count("<img") == 6
    assert lowdose("evaluate", *sides, "--model", "shipped").refused("--model", "--result")


def test_dicom_is_known_by_its_header_and_a_result_must_be_whole(tmp_path):
    low, full = (
        write_series(tmp_path / name, np.rint(np.abs(values)), **MR)
        for name, values in {"low": NOISY, "full": REFERENCE}.items()
    )
    _, same = kl.evaluate(low, full, results={"same": np.rint(np.abs(REFERENCE))}).rows
    assert (same.psnr_db, same.ssim) == pytest.approx((120, 1))
    part = write_series(tmp_path / "part", np.rint(np.abs(REFERENCE[:2])), **MR)
    with pytest.raises(kl.InputError, match="lacks some slices"):
        kl.evaluate(low, full, results={"part": part})


def test_ct_as_a_scanner_stores_it_is_not_taken_for_mr():
    low, full = noisy_pair(2) + 1024
    with pytest.raises(kl.InputError, match=r"shifted by 1024.*mri=True"):
        kl.evaluate(low, full)
    assert kl.evaluate(low, full, mri=True).rows[0].rmse == pytest.approx(23, rel=0.05)
