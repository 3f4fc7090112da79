"""A whole training run, from scans to a trained cascade and its card."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..cascade.model import build_cascade, load_model, stages_of
from ..cascade.stages import build_stage, weights_of
from ..core.backend import keras, tf
from ..core.errors import InputError
from ..core.progress import Progress
from ..models.folder import ModelFolder
from ..models.recipe import Recipe
from ..scans.pairs import Pair
from .checkpoint import load_state, save_state
from .dataset import fill_store, plan_slices
from .devices import default_strategy, fastest_policy, worker_name
from .fit import Fit
from .history import Row, tensorboard_logger
from .phase import phases_of
from .store import SliceStore
from .workspace import workspace, workspace_of

log = logging.getLogger(__name__)

_VARIED_SLICES_PER_MINUTE = 40
_FINE_TUNING_RATE = 0.25
_SAVING_SECONDS_PER_STAGE = 4.0


@dataclass(frozen=True)
class Options:
    """`began` is the time.monotonic() from which `minutes` counts."""

    minutes: float | None
    began: float
    init: ModelFolder | None
    validate: Sequence[str]
    seed: int
    resume: bool
    overwrite: bool
    tensorboard: Path | None
    strategy: Any
    progress: Progress


@dataclass(frozen=True)
class Trained:
    cascade: keras.Model
    history: list[Row]
    card_fields: dict[str, Any]


@contextmanager
def training_run(
    pairs: list[Pair], recipe: Recipe, out: Path, inputs: list[Path], options: Options
) -> Iterator[Trained | None]:
    """Train, and keep the checkpoint until the block has saved the result.

    On several machines only the chief gets a result. The others read its checkpoint to resume.
    """
    worker, seed = worker_name(), options.seed
    strategy = options.strategy or default_strategy()
    if recipe.batch_size < strategy.num_replicas_in_sync:
        raise InputError(f"batch_size = {recipe.batch_size} leaves some devices without a patch.")
    varied = recipe.varied_slices
    if options.minutes:
        varied = min(varied, round(options.minutes * _VARIED_SLICES_PER_MINUTE))
    plan = plan_slices(pairs, recipe, varied, options.validate, seed)
    start = load_model(options.init.path).get_weights() if options.init else []
    # The rate may be lowered after a NaN, and the others act only on the finished cascade.
    free = {"learning_rate", "keep_coarse_px", "keep_coarse_passes"}
    settings = recipe.model_dump(exclude=free) | {
        "seed": seed,
        "data or minutes": plan.fingerprint,
        "init": hashlib.sha256(b"".join(weight.tobytes() for weight in start)).hexdigest(),
    }

    folder = workspace_of(out, worker)
    with workspace(folder, settings, inputs, resume=options.resume, overwrite=options.overwrite):
        state = load_state(workspace_of(out) if options.resume else folder)
        offset = state.seconds - options.began
        store = SliceStore(folder, plan.shapes)
        fill_store(store, plan, recipe, seed, options.progress)
        log.info(_describe(plan.summary))

        policy = fastest_policy() if recipe.precision == "auto" else "float32"
        if tf.config.get_visible_devices("GPU"):
            tf.config.experimental.enable_op_determinism()
        keras.utils.set_random_seed(seed)
        with strategy.scope():
            stages = [build_stage(recipe, k + 1, policy) for k in range(recipe.stages)]
        _assign(stages, state.weights or start)
        state.weights = weights_of(stages)
        if not worker:
            save_state(folder, state)

        to_tensorboard = options.tensorboard and not worker
        saving_s = _SAVING_SECONDS_PER_STAGE * recipe.stages
        fit = Fit(
            stages=stages,
            phases=phases_of(recipe, fine_tuning=bool(start)),
            recipe=recipe,
            store=store,
            plan=plan,
            state=state,
            strategy=strategy,
            seed=seed,
            peak_rate=recipe.learning_rate * (_FINE_TUNING_RATE if start else 1),
            budget_s=options.minutes and max(60 * options.minutes - saving_s, 1e-3),
            clock=lambda: time.monotonic() + offset,
            folder=None if worker else folder,
            progress=options.progress,
            on_row=tensorboard_logger(Path(options.tensorboard or "")) if to_tensorboard else _skip,
        )
        fit.run()

        cascade = build_cascade(recipe)
        _assign(stages_of(cascade), weights_of(stages))
        history = fit.state.history
        fields = {
            "data": plan.summary,
            "training": {
                "seed": seed,
                "minutes": round(fit.clock() / 60, 1),
                "steps": {row["phase"]: row["step"] for row in history},
                "precision": policy,
                "devices": strategy.num_replicas_in_sync,
            },
            "scores": {"validation": {k: v for r in history for k, v in r.items() if "psnr" in k}},
        }
        yield None if worker else Trained(cascade, history, fields)


def _skip(row: Row) -> None:
    return


def _assign(stages: list[keras.Model], weights: list[Any]) -> None:
    variables = [variable for stage in stages for variable in stage.weights]
    for variable, value in zip(variables, weights, strict=bool(weights)):
        variable.assign(value)


def _describe(summary: dict[str, int]) -> str:
    validation = "No patient is held out, so there are no validation scores."
    if summary["validation_patients"]:
        validation = "Validating on {validation_slices} slices of {validation_patients} other(s)."
    training = (
        "Training on {real_pairs} real pairs and {unpaired_slices} unpaired slices of "
        "{training_patients} patient(s). "
    )
    return (training + validation).format(**summary)
