"""Denoise low-dose CT and low-field MRI.

The public names load on first use, so that only those that need TensorFlow import it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "InputError": "core.errors",
    "set_threads": "core.threads",
    "Scan": "scans.series",
    "read": "scans.io",
    "write": "scans.io",
    "denoise": "inference.denoise",
    "measure_noise": "inference.denoise",
    "Denoiser": "inference.denoiser",
    "denoise_files": "inference.files",
    "denoise_mri": "mri.denoise",
    "denoise_mri_files": "mri.files",
    "simulate": "simulation.simulate",
    "simulate_files": "simulation.simulate",
    "Recipe": "models.recipe",
    "load_recipe": "models.recipe",
    "build_cascade": "cascade.model",
    "load_model": "cascade.model",
    "train": "training.train",
    "evaluate": "evaluation.evaluate",
}
__all__ = [*_HOMES, "export"]

if TYPE_CHECKING:
    from . import export as export
    from .cascade.model import build_cascade as build_cascade
    from .cascade.model import load_model as load_model
    from .core.errors import InputError as InputError
    from .core.threads import set_threads as set_threads
    from .evaluation.evaluate import evaluate as evaluate
    from .inference.denoise import denoise as denoise
    from .inference.denoise import measure_noise as measure_noise
    from .inference.denoiser import Denoiser as Denoiser
    from .inference.files import denoise_files as denoise_files
    from .models.recipe import Recipe as Recipe
    from .models.recipe import load_recipe as load_recipe
    from .mri.denoise import denoise_mri as denoise_mri
    from .mri.files import denoise_mri_files as denoise_mri_files
    from .scans.io import read as read
    from .scans.io import write as write
    from .scans.series import Scan as Scan
    from .simulation.simulate import simulate as simulate
    from .simulation.simulate import simulate_files as simulate_files
    from .training.train import train as train


def __getattr__(name: str) -> Any:
    if name == "export":
        return import_module(".export", __name__)
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
