from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from .console import say


def command(
    model: Annotated[
        Path | None,
        Argument(metavar="[M]", help="A model folder or .onnx file. Default: the shipped model."),
    ] = None,
) -> None:
    """Print a model's card: its recipe, data, scores and limits."""
    from ..inference.denoiser import Denoiser

    for line in _lines(Denoiser(model).card.to_dict()):
        say(line)


def _lines(fields: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif value not in ({}, "", None) and key != "generator":
            yield f"{indent}{key}: {value}"
