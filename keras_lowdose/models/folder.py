"""A model folder's layout, and the names inside exported graphs."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError
from ..core.types import StrPath
from .card import Card, parse_card

KERAS_FILE, ONNX_FILE, CARD_FILE = "model.keras", "model.onnx", "card.json"
HISTORY_FILE, PLOT_FILE = "history.csv", "history.png"
SHIPPED = Path(__file__).parents[1] / "weights"

INPUT_NAME, OUTPUT_NAME = "low_dose_hu", "denoised_hu"


def stage_output_name(stage: int) -> str:
    return f"stage{stage}_hu"


def digest_of_graph(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()[:8]


def last_stage_file(graph: bytes) -> str:
    """A copy of `ONNX_FILE` without the earlier stages' outputs, which every run would compute.

    It is named after the graph that it was cut from, so it never stands in for another.
    """
    return f"last_stage.{digest_of_graph(graph)}.onnx"


def check_stages(stages: int | None, available: int) -> int:
    if stages is not None and not 1 <= stages <= available:
        raise InputError(f"The model has stages 1 to {available}; got {stages}.")
    return stages or available


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    card: Card

    @classmethod
    def open(cls, model: StrPath | None = None) -> "ModelFolder":
        """None and the word `shipped` name the shipped model; write `./shipped` for a folder."""
        path = model_path(model)
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path of the model.")
        card = _file_in(path, CARD_FILE)
        return cls(path, parse_card(card.read_bytes(), str(card)))

    def file(self, name: str) -> Path:
        return _file_in(self.path, name)


def model_path(model: StrPath | None) -> Path:
    return SHIPPED if model in (None, "shipped") else Path(model or "")


def _file_in(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise InputError(
            f"{folder} is not a whole model folder: it has no {name}. "
            "Name a folder that `train()` wrote."
        )
    return folder / name
