"""A model folder's layout and card, and the names inside exported graphs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import InputError, first_line
from ..core.types import StrPath

FORMAT_VERSION = 1
KERAS_FILE, ONNX_FILE, CARD_FILE = "model.keras", "model.onnx", "card.json"
HISTORY_FILE, PLOT_FILE = "history.csv", "history.png"
SHIPPED = Path(__file__).parents[1] / "weights"

INPUT_NAME, OUTPUT_NAME = "low_dose_hu", "denoised_hu"


def stage_output_name(stage: int) -> str:
    return f"stage{stage}_hu"


def check_stages(stages: int | None, available: int) -> int:
    if stages is not None and not 1 <= stages <= available:
        raise InputError(f"The model has stages 1 to {available}; got {stages}.")
    return stages or available


def parse_card(text: str | bytes, name: str) -> dict[str, Any]:
    try:
        card: dict[str, Any] = json.loads(text)
        if card["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {card['format_version']}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade keras-lowdose."
            )
        if not (isinstance(card["name"], str) and isinstance(card["recipe"]["stages"], int)):
            raise TypeError("a field has the wrong type")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{name} is not a model card ({cause}). Copy the model again.") from error
    return card


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    card: dict[str, Any]

    @classmethod
    def open(cls, model: StrPath | None = None) -> "ModelFolder":
        path = SHIPPED if model is None else Path(model)
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path of the model.")
        card = cls(path, {}).file(CARD_FILE)
        return cls(path, parse_card(card.read_bytes(), str(card)))

    def file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise InputError(
                f"{self.path} is not a whole model folder: it has no {name}. "
                "Name a folder that `lowdose train` wrote."
            )
        return self.path / name
