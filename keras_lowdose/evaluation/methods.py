"""The methods that an evaluation compares: models after each stage, and the baselines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np

from ..core.errors import InputError
from ..core.types import Array, StrPath
from ..inference.denoiser import Denoiser
from ..scans.hounsfield import as_seen, measured
from ..scans.series import Slice
from .wnnm import wnnm

INPUT_METHOD = "low-dose"
PAPER_SIGMA_SHARE = {"bm3d": 0.08, "wnnm": 0.04}


@dataclass(frozen=True)
class Method:
    """`run` gives the unblended result. `family` and `stages` place a model's rows in a plot."""

    name: str
    run: Callable[[Slice], Array]
    family: str | None = None
    stages: int | None = None
    is_final: bool = True


def model_methods(models: Sequence[StrPath | None]) -> list[Method]:
    methods: list[Method] = []
    for number, model in enumerate(models, start=1):
        whole = Denoiser(None if model == "shipped" else model, blend=1, workers=1)
        family = whole.card["name"]
        if any(method.family == family for method in methods):
            family = f"{family} #{number}"
        for k in range(1, whole.stages) if whole.has_stage_outputs else ():
            part = Denoiser(whole.path, blend=1, stages=k, workers=1)
            methods.append(Method(f"{family}, stage {k}", part, family, k, is_final=False))
        methods.append(Method(f"{family}, stage {whole.stages}", whole, family, whole.stages))
    return methods


def baseline_methods(baselines: Sequence[str], sigmas_hu: Sequence[float]) -> list[Method]:
    """Each baseline at the paper's σ, at each of `sigmas_hu`, and at any given as NAME:SIGMA."""
    if sigmas_hu and not baselines:
        raise InputError("--sigma is for a baseline. Add --baseline bm3d or --baseline wnnm.")
    settings: dict[tuple[str, float | None], None] = {}
    for baseline in baselines:
        name, colon, own = baseline.lower().partition(":")
        if name not in PAPER_SIGMA_SHARE:
            raise InputError(
                f"The baselines are {' and '.join(PAPER_SIGMA_SHARE)}; got {baseline!r}."
            )
        if name == "bm3d" and not find_spec("bm3d"):
            raise InputError("BM3D is an extra, for non-commercial use only: pip install bm3d")
        for sigma in [None, *map(_sigma, sigmas_hu), *([_sigma(own)] if colon else [])]:
            settings[name, sigma] = None
    return [
        Method(
            f"{name}, σ = "
            + (f"{sigma:g} HU" if sigma else f"{PAPER_SIGMA_SHARE[name]:.0%} of range"),
            partial(run_baseline, name, sigma),
        )
        for name, sigma in settings
    ]


def _sigma(given: str | float) -> float:
    try:
        if 0 < float(given) < 10_000:
            return float(given)
    except ValueError:
        pass
    raise InputError(f"A baseline's σ is a number of HU above 0; got {given!r}.")


def run_baseline(name: str, sigma_hu: float | None, piece: Slice) -> Array:
    """Baselines see a slice as the networks do: padding as air, and metal capped."""
    seen = as_seen(piece)
    low, extent = seen.min(), float(np.ptp(seen)) or 1.0
    sigma_hu = sigma_hu or PAPER_SIGMA_SHARE[name] * extent
    if name == "wnnm":
        denoised = wnnm(seen, sigma_hu, extent)
    else:
        import bm3d

        denoised = bm3d.bm3d((seen - low) / extent, sigma_hu / extent) * extent + low
    return piece.values + (denoised - seen) * measured(piece)
