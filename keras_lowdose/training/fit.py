"""The fit loop: phase after phase, on a step count or a clock, with checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..cascade.layers import KeepCoarse
from ..cascade.stages import weights_of
from ..core.backend import keras, tf
from ..core.errors import InputError
from ..core.progress import Progress
from ..core.types import Array
from ..evaluation.metrics import psnr_db
from ..models.recipe import Recipe
from ..models.units import HU_PER_UNIT
from .checkpoint import State, save_state
from .dataset import Plan
from .patches import PatchSampler
from .phase import Phase, compile_step, rate_factor
from .store import TARGET, SliceStore

CHECKPOINT_SECONDS = 30.0
_ROWS_PER_PHASE = 20
_VALIDATION_SHARE_OF_TIME = 0.04
_FEWEST_STEPS = 10


@dataclass
class Fit:
    """`state` moves on as `run` works. `clock` gives the seconds that the whole run has taken.

    With a `budget_s`, a phase ends at its steps or at its share of the time left, whichever
    comes first. `folder` is where checkpoints go, on the one machine that writes them.
    """

    stages: list[keras.Model]
    phases: list[Phase]
    recipe: Recipe
    store: SliceStore
    plan: Plan
    state: State
    strategy: Any
    seed: int
    peak_rate: float
    budget_s: float | None
    clock: Callable[[], float]
    folder: Path | None
    progress: Progress
    on_row: Callable[[dict[str, Any]], None]
    _residues: list[Any] = field(init=False)

    def __post_init__(self) -> None:
        self._residues = [
            tf.function(stage, input_signature=[tf.TensorSpec(stage.input.shape)], autograph=False)
            for stage in self.stages
        ]

    def run(self) -> None:
        while self.state.phase < len(self.phases):
            phase = self.phases[self.state.phase]
            if phase.stages[0] > 1:
                self._store_outputs(phase.stages[0] - 1)
            self._train(phase)
            state = self.state
            self.state = State(state.phase + 1, history=state.history)
            self._save([])

    def validation_psnr(self, phase: Phase) -> list[float]:
        """Mean PSNR on the held-out slices of the input, then of each stage in `phase`."""
        scores, keep = [], KeepCoarse(self.recipe.keep_coarse_px, self.recipe.keep_coarse_passes)
        for index in range(self.plan.validation):
            images = self._denoise(index, phase.stages, phase.images)
            for k in phase.stages if self.recipe.keep_coarse_px else ():
                batches = [images[image][None, ..., None] for image in (0, k)]
                images[k] = keep(batches).numpy()[0, ..., 0]
            target = images[TARGET] * HU_PER_UNIT
            scores.append([psnr_db(images[k] * HU_PER_UNIT, target) for k in [0, *phase.stages]])
        return np.mean(scores, axis=0).tolist() if scores else []

    def _denoise(self, index: int, stages: range, stored: list[int]) -> dict[int, Array]:
        """A whole slice's stored images, and its output from each of `stages`."""
        images = dict(zip(stored, np.moveaxis(self.store.stack(stored, index), -1, 0), strict=True))
        for k in stages:
            stack = np.stack([images[earlier] for earlier in self.recipe.stack_of(k)], axis=-1)
            images[k] = images[k - 1] - self._residues[k - 1](stack[None]).numpy()[0, ..., 0]
        return images

    def _store_outputs(self, stage: int) -> None:
        if self.store.count(stage) < len(self.store):
            for earlier in self.recipe.stack_of(stage)[1:]:  # missing on a machine that is new
                self._store_outputs(earlier)
        for index in range(self.store.count(stage), len(self.store)):
            images = self._denoise(index, range(stage, stage + 1), self.recipe.stack_of(stage))
            self.store.put(stage, index, images[stage])
            self.progress(f"Applying stage {stage}", (index + 1) / len(self.store))
        if self.recipe.stack == "last" and stage > 1:
            self.store.drop(stage - 1)

    def _seconds_for(self, phase: Phase, slice_s: float) -> float:
        """The whole phase's share of the budget, after the passes over whole slices to come."""
        if self.budget_s is None:
            return math.inf
        later = self.phases[self.state.phase + 1 :]
        passes = sum(len(self.store) for one in later if one.stages[0] > 1)
        passes += sum(len(one.stages) * self.plan.validation for one in [phase, *later])
        cost = phase.steps * len(phase.stages)
        to_come = cost * (1 - self.state.done) + sum(one.steps * len(one.stages) for one in later)
        left_s = self.budget_s - self.clock() - passes * slice_s
        return max(left_s, 1e-3) * cost / to_come

    def _time_one_slice(self, phase: Phase) -> float:
        for _ in range(2):  # the first call traces
            began = time.monotonic()
            self._denoise(0, phase.stages[:1], phase.images)
        return time.monotonic() - began

    def _train(self, phase: Phase) -> None:
        state, recipe = self.state, self.recipe
        step, optimizer = compile_step(self.stages, phase, recipe, self.strategy)
        for variable, value in zip(optimizer.variables, state.optimizer, strict=False):
            variable.assign(value)
        seed = (self.seed, state.phase)
        sampler = PatchSampler(self.store, phase.images, self.plan.patients, recipe, seed)
        datasets = partial(sampler.dataset, state.step)
        batches = iter(self.strategy.distribute_datasets_from_function(datasets))
        agree = _agreement(self.strategy)

        slice_s = self._time_one_slice(phase)
        validation_s = slice_s * self.plan.validation * len(phase.stages)
        began = saved = validated = self.clock()
        first_step, done_before, phase_s, losses = state.step, state.done, math.inf, []
        while state.done < 1:
            rate = self.peak_rate * rate_factor(recipe, state.done)
            losses.append(float(step(batches, np.array(rate, np.float32))))
            if not math.isfinite(losses[-1]):
                raise self._diverged(phase)
            if state.step == first_step:  # which compiled the graph, and so says nothing of pace
                began, phase_s = self.clock(), self._seconds_for(phase, slice_s)
            state.step += 1
            now, row = self.clock(), int(state.done * _ROWS_PER_PHASE)
            by_clock = agree(done_before + (now - began) / phase_s) if self.budget_s else 0.0
            by_clock = min(by_clock, state.step / _FEWEST_STEPS)
            state.done = min(max(state.step / phase.steps, by_clock), 1.0)
            self.progress(f"Training {phase.name}", state.done)
            if int(state.done * _ROWS_PER_PHASE) > row:
                due = (
                    state.done == 1 or (now - validated) * _VALIDATION_SHARE_OF_TIME > validation_s
                )
                self._record(phase, losses, self.validation_psnr(phase) if due else [])
                validated, losses = self.clock() if due else validated, []
            if now - saved > CHECKPOINT_SECONDS and state.done < 1:
                self._save(optimizer.variables)
                saved = now

    def _record(self, phase: Phase, losses: list[float], psnr: list[float]) -> None:
        row = {"phase": phase.name, "step": self.state.step, "seconds": round(self.clock(), 1)}
        row["loss"] = float(f"{np.mean(losses):.5g}")
        names = ["input", *(f"stage{k}" for k in phase.stages)]
        row |= {
            f"psnr_db_{name}": round(value, 3) for name, value in zip(names, psnr, strict=False)
        }
        self.state.history.append(row)
        self.on_row(row)

    def _save(self, optimizer_variables: list[Any]) -> None:
        state = self.state
        state.weights = weights_of(self.stages)
        state.optimizer = [variable.numpy() for variable in optimizer_variables]
        state.seconds = self.clock()
        if not all(np.isfinite(values).all() for values in state.weights + state.optimizer):
            raise self._diverged(self.phases[min(state.phase, len(self.phases) - 1)])
        if self.folder:
            save_state(self.folder, state)

    def _diverged(self, phase: Phase) -> InputError:
        return InputError(
            f"The loss turned NaN or infinite at step {self.state.step + 1} of {phase.name}: a "
            f"learning rate of {self.peak_rate:g} is too high for this data. The last good "
            f"checkpoint is kept in {self.folder or self.store.folder}; lower learning_rate in "
            "the recipe and pass --resume."
        )


def _agreement(strategy: Any) -> Callable[[float], float]:
    """Machines must take the same number of steps, so they go by the mean of their clocks."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return float

    @tf.function(autograph=False)
    def mean(value: Any) -> Any:
        return strategy.reduce("MEAN", strategy.run(tf.identity, (value,)), axis=None)

    return lambda value: float(mean(np.array(value, np.float32)))
