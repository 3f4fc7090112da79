"""Trained stages -> the files of a model folder."""

import tempfile
from pathlib import Path

from ..cascade.model import join_stages
from ..cascade.stages import build_stages, weights_of
from ..core.backend import keras
from ..core.errors import InputError, first_line
from ..models import folder as layout
from ..models.card import Card
from .history import Row, write_plot, write_table
from .onnx_file import write_last_stage, write_onnx
from .prepare import assign_weights


def save_model(stages: list[keras.Model], card: Card, history: list[Row], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    _write_graphs(stages, card, folder)
    (folder / layout.CARD_FILE).write_text(card.to_json())
    write_table(history, folder / layout.HISTORY_FILE)
    write_plot(history, folder / layout.PLOT_FILE)


def check_saveable(stages: list[keras.Model], card: Card) -> None:
    """Find out before hours of training, and not after, that a user's stage cannot be kept."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            _write_graphs(stages, card, Path(folder))
            keras.saving.load_model(Path(folder, layout.KERAS_FILE), compile=False)
    except Exception as error:  # Keras, tf2onnx and ONNX Runtime each have their own kinds
        raise InputError(
            f"The stage cannot be saved and exported ({first_line(error)}). It must take any "
            "slice size, use no Lambda layer, and register layers of your own with "
            "keras.saving.register_keras_serializable."
        ) from error


def _write_graphs(trained: list[keras.Model], card: Card, folder: Path) -> None:
    """From copies in float32, outside any distribution strategy."""
    recipe = card.recipe
    is_custom = recipe.network == "custom"
    stages = list(map(keras.models.clone_model, trained)) if is_custom else build_stages(recipe)
    assign_weights(stages, weights_of(trained))
    join_stages(stages, recipe).save(folder / layout.KERAS_FILE)
    every_stage = join_stages(stages, recipe, every_stage=True)
    write_onnx(every_stage, folder / layout.ONNX_FILE, card, blend=None)
    if len(stages) > 1:
        write_last_stage(folder / layout.ONNX_FILE)
