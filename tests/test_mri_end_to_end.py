"""`denoise-mri` from files to files, with the real noise model and network."""

import json

import numpy as np
import pytest
from builders import voxels_of
from mri_builders import HEAD, RAMP, SIGMA, TRUTH, error, load, noise, save


def test_drifting_repeats_have_their_own_sigma_and_a_better_average(lowdose, tmp_path):
    levels, drift = (np.reshape(pair, (2, 1, 1, 1)) for pair in ([1, 1.5], [0, 3]))
    repeats = (TRUTH + levels * noise(2)) * np.exp(1j * drift * (1 + RAMP))
    save(tmp_path / "in.nii", repeats)
    reports = ["--json", "f.json", "--noise-map", "sigma.nii"]
    lowdose("denoise-mri", "in.nii", "each.nii", "--separately", *reports)
    rows = json.loads((tmp_path / "f.json").read_text())["noise"]
    assert [row["sigma"] for row in rows] == pytest.approx([SIGMA, 1.5 * SIGMA], rel=0.1)
    sigma = np.median(load(tmp_path / "sigma.nii")[:, HEAD], axis=1)
    assert sigma == pytest.approx([SIGMA, 1.5 * SIGMA], rel=0.1)

    each = load(tmp_path / "each.nii")
    true_db = 20 * np.log10(error(repeats[0]) / error(each[0]))
    assert 3 < rows[0]["gain_db"] < true_db + 1.5

    lowdose("denoise-mri", "in.nii", "mean.nii", "--average")
    assert error(load(tmp_path / "mean.nii")) < error(each[0])


def test_masked_phase_of_one_sign_helps_and_keeps_its_mean(lowdose, tmp_path):
    scan = (TRUTH * np.exp(1.2j) + noise()) * HEAD
    save(tmp_path / "mag.nii", np.abs(scan))
    save(tmp_path / "angle.nii", np.where(HEAD, np.angle(scan), 0))
    lowdose("denoise-mri", "mag.nii", "out.nii", "--phase", "angle.nii")
    magnitude, phase = load(tmp_path / "out.nii"), load(tmp_path / "out_phase.nii")
    assert error(magnitude) < 0.75 * error(np.abs(scan))
    assert error(phase, 1.2) < 0.5 * error(np.angle(scan), 1.2)
    assert not phase[~HEAD].any()


def test_echoes_without_background_keep_their_scale_and_are_not_averaged(lowdose, data, tmp_path):
    magnitude, phase = data / "mri/odd/crop_mag.nii", data / "mri/odd/crop_phase.nii"
    command = ("denoise-mri", magnitude, "out.nii", "--phase", phase)
    assert lowdose(*command, "--average").refused("darker")
    lowdose(*command)
    mean = voxels_of(magnitude).mean()
    assert voxels_of(tmp_path / "out.nii").mean() == pytest.approx(mean, rel=0.005)
    change = np.abs(voxels_of(tmp_path / "out_phase.nii") - voxels_of(phase))
    assert np.median(change) < 0.00367 / 50
