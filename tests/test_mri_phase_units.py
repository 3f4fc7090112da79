import numpy as np
import pytest
from mri_builders import HEAD, RAMP, TRUTH, noise

from keras_lowdose import InputError
from keras_lowdose.scans.mr.phase_units import PhaseScale, masked_phase


def scale_of(stored, scan):
    return PhaseScale.of(np.where(masked_phase(stored), np.nan, stored), np.abs(scan), "phase.nii")


@pytest.mark.parametrize(
    ("lowest", "turn", "whole"),
    [
        (-np.pi, 2 * np.pi, False),
        (0, 2 * np.pi, False),
        (-0.00367, 0.00734, False),
        (-180, 360, False),
        (-4096, 8192, True),
        (0, 4096, True),
        (0, 1000, True),
    ],
)
def test_phase_that_wraps_spans_one_turn(lowest, turn, whole):
    scan = TRUTH * np.exp(5j * RAMP) + noise()
    stored = (np.angle(scan) * turn / (2 * np.pi) - lowest) % turn + lowest
    scale = scale_of(np.floor(stored) if whole else stored, scan)
    assert (scale.lowest, scale.turn) == pytest.approx((lowest, turn), rel=0.01)
    again = scale.to_stored(scale.to_unit(stored))
    assert np.quantile(np.abs(again - stored), 0.99) < turn / 1e4


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("turn", [2 * np.pi, 360, 2000 * np.pi, 4096, 8192, 0.007])
def test_masked_phase_of_one_sign_shows_its_unit_by_its_noise(turn, sign):
    scan = (TRUTH * np.exp(1j * sign * (1.2 + 0.3 * RAMP)) + noise()) * HEAD
    stored = np.where(HEAD, np.angle(scan), 0) * turn / (2 * np.pi)
    assert scale_of(np.rint(stored) if turn > 7 else stored, scan).turn == pytest.approx(
        turn, rel=0.1
    )


def test_fat_beside_water_is_no_wrap():
    scan = 3 * TRUTH * np.exp(1j * np.where(RAMP > 0, 0.2, 2.9)) + noise()
    assert scale_of(np.angle(scan) * HEAD, scan).turn == 2 * np.pi


def test_the_fill_value_is_found_wherever_a_rescale_put_it():
    stored = np.rint(np.angle(TRUTH + noise()) * 1000)
    np.testing.assert_array_equal(masked_phase(np.where(HEAD, stored, -3142)), ~HEAD)
    assert not masked_phase(stored).any()


def test_unwrapped_phase_is_refused():
    scan = TRUTH + noise()
    with pytest.raises(InputError, match=r"phase.nii runs from .* Give wrapped phase"):
        scale_of((np.angle(scan) + 12 * RAMP) * HEAD, scan)
