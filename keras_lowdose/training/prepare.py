"""All that comes before the first step: the slices on disk, the stages, and where they stand."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..cascade.model import load_model, stages_of
from ..cascade.stages import OwnStage, build_stages, weights_of
from ..core.backend import keras, tf
from ..core.errors import InputError
from ..core.progress import Progress
from ..core.types import Array
from ..models.folder import ModelFolder
from ..models.recipe import Recipe
from ..scans.pairs import Pair
from ..scans.patients import Rule, given_patients, group_patients, unclear_scans
from .checkpoint import State, load_state, save_state
from .devices import fastest_policy
from .earlier_patients import EARLIER_RULES
from .filling import fill_store
from .plan import Plan, plan_slices
from .record import Record, read_record
from .store import SliceStore
from .workspace import clear, workspace_of

log = logging.getLogger(__name__)

_DATA = "data or minutes"
_VARIED_PER_MINUTE = {"full_dose": 40, "noise_free": 500}
"""Slices, or tiles, that take about a tenth of the time to make."""


@dataclass(frozen=True)
class Request:
    """What the user asked for. `worker` is this machine's name, or None for the chief."""

    out: Path
    recipe: Recipe
    own_stage: OwnStage | None
    parent: ModelFolder | None
    minutes: float | None
    validate: Sequence[str]
    seed: int
    resume: bool
    strategy: Any
    worker: str | None
    patients: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Prepared:
    """`policy` is the Keras dtype policy of the stages' hidden layers."""

    recipe: Recipe
    plan: Plan
    store: SliceStore
    stages: list[keras.Model]
    state: State
    policy: str
    strategy: Any
    seed: int
    start: list[Array]
    """The weights of the model that is fine-tuned, if there is one."""
    is_chief: bool

    @property
    def is_fine_tuning(self) -> bool:
        return bool(self.start)

    @property
    def peak_rate(self) -> float:
        return self.recipe.learning_rate * (
            self.recipe.fine_tuning_share if self.is_fine_tuning else 1
        )


def prepare(pairs: list[Pair], request: Request, progress: Progress) -> Prepared:
    """On several machines only the chief keeps a checkpoint. The others read it to resume."""
    recipe, seed, strategy = request.recipe, request.seed, request.strategy
    if recipe.batch_size < strategy.num_replicas_in_sync:
        raise InputError(f"batch_size = {recipe.batch_size} leaves some devices without a patch.")
    varied = recipe.varied_slices
    if request.minutes:
        varied = min(varied, round(request.minutes * _VARIED_PER_MINUTE[recipe.target]))
    plan = _plan(pairs, varied, request)

    is_ours = recipe.network != "custom"
    policy = fastest_policy() if recipe.precision == "auto" and is_ours else "float32"
    stages, start = _starting_stages(request, policy)
    facts = {"seed": seed, _DATA: plan.fingerprint, "init": _digest(start)}
    facts |= {} if is_ours else {"stage": _layout_digest(stages)}
    folder = workspace_of(request.out, request.worker)
    state = load_state(workspace_of(request.out)) if request.resume else State()
    _begin_or_go_on(folder, Record(recipe, facts), state, request)

    store = SliceStore(folder, plan.shapes)
    fill_store(store, plan, recipe, seed, progress)
    for line in plan.describe():
        log.info(line)
    if request.patients is None and (unclear := unclear_scans(pairs)):
        log.warning(
            f"No header or code says whose {len(unclear)} scan(s) are, such as {unclear[0].name}. "
            "Check the patients above, and give them with `patients=` if they are wrong."
        )
    assign_weights(stages, state.weights or start)
    state.weights = weights_of(stages)
    is_chief = request.worker is None
    if is_chief:
        save_state(folder, state)
    return Prepared(recipe, plan, store, stages, state, policy, strategy, seed, start, is_chief)


def assign_weights(stages: list[keras.Model], weights: list[Array]) -> None:
    variables = [variable for stage in stages for variable in stage.weights]
    for variable, value in zip(variables, weights, strict=bool(weights)):
        variable.assign(value)


def _plan(pairs: list[Pair], varied: int, request: Request) -> Plan:
    """A run that resumes keeps the split that it began with, by whichever release's rule."""
    plan_by = partial(plan_slices, pairs, request.recipe, varied, request.validate, request.seed)
    if request.patients is not None:
        return plan_by(partial(given_patients, table=request.patients))
    begun = _earlier_record(workspace_of(request.out, request.worker), request)
    rules: list[Rule] = [group_patients, *EARLIER_RULES] if begun else []
    for rule in rules:
        with suppress(InputError):  # by this rule, `validate` may leave nobody to train on
            plan = plan_by(rule)
            if begun and plan.fingerprint == begun.facts.get(_DATA):
                if rule is not group_patients:
                    log.warning("This run keeps an earlier release's patients. Check them below.")
                return plan
    return plan_by(group_patients)


def _earlier_record(folder: Path, request: Request) -> Record | None:
    inherited = request.parent.card.recipe if request.parent else None
    return read_record(folder, inherited) if request.resume else None


def _starting_stages(request: Request, policy: str) -> tuple[list[keras.Model], list[Array]]:
    """New stages, and the weights of the model to fine-tune, if there is one."""
    inherited = stages_of(load_model(request.parent.path)) if request.parent else []
    if tf.config.get_visible_devices("GPU"):
        tf.config.experimental.enable_op_determinism()
    keras.utils.set_random_seed(request.seed)
    with request.strategy.scope():
        if inherited and request.recipe.network == "custom":
            stages = [keras.models.clone_model(stage) for stage in inherited]
        else:
            stages = build_stages(request.recipe, policy, request.own_stage)
    return stages, weights_of(inherited)


def _begin_or_go_on(folder: Path, record: Record, state: State, request: Request) -> None:
    earlier = _earlier_record(folder, request)
    if earlier is None:
        clear(folder)
        folder.mkdir(exist_ok=True)
    elif changed := earlier.differences(record, state):
        raise InputError(
            f"The run in {folder} began with other settings ({', '.join(changed)}). "
            "Repeat its command with `resume=True`, or restart with `overwrite=True`."
        )
    record.write(folder)


def _digest(weights: list[Array]) -> str:
    return hashlib.sha256(b"".join(weight.tobytes() for weight in weights)).hexdigest()


def _layout_digest(stages: list[keras.Model]) -> str:
    """Of kinds and shapes alone, since Keras numbers unnamed layers anew in each process."""
    layout = [
        (type(layer).__name__, [tuple(weight.shape) for weight in layer.weights])
        for stage in stages
        for layer in stage.layers
    ]
    return hashlib.sha256(str(layout).encode()).hexdigest()
