"""The settings that apply when the user names none."""

from .errors import InputError

DEFAULT_BLEND = 0.7
DEFAULT_DOSE = 0.25


def check_blend(blend: float) -> float:
    if not 0 <= blend <= 1:
        raise InputError(f"The blend is the denoised image's share, from 0 to 1; got {blend}.")
    return blend
