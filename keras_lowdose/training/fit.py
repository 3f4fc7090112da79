"""The fit loop: phase after phase, with checkpoints."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..cascade.stages import weights_of
from ..core.errors import InputError
from ..core.progress import Progress
from .budget import Budget
from .checkpoint import State, save_state
from .history import Row
from .passes import Passes
from .patches import PatchSampler
from .phase import Phase, phases_of, rate_factor
from .prepare import Prepared
from .step import compile_step

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0
_ROWS_PER_PHASE = 20
_VALIDATION_SHARE_OF_TIME = 0.04


class Fit:
    """Moves the stages of `run` on from its checkpoint. `on_row` gets each row of the history."""

    def __init__(
        self,
        run: Prepared,
        budget: Budget,
        progress: Progress,
        on_row: Callable[[Row], None] | None,
    ) -> None:
        self._run, self._budget, self._progress, self._on_row = run, budget, progress, on_row
        self._state = run.state
        self._phases = phases_of(run.recipe, run.is_fine_tuning, run.plan.smallest_px)
        self._passes = Passes(run.stages, run.recipe, run.store, run.plan.validation)

    def run(self) -> list[Row]:
        """Train to the end, and return the history."""
        if self._run.is_fine_tuning and not (self._state.history or self._state.step):
            self._score_start()
        while self._state.phase < len(self._phases):
            phase = self._phases[self._state.phase]
            if phase.run[0] > 1:
                self._passes.store_outputs(phase.run[0] - 1, self._progress)
            self._train(phase)
            self._state = State(self._state.phase + 1, history=self._state.history)
            self._save([])
        return self._state.history

    def _score_start(self) -> None:
        every = range(1, self._run.recipe.stages + 1)
        whole = replace(self._phases[0], name="start", stages=every[-1:], run=every)
        if scores := self._passes.validation_psnr(whole):
            before, start = scores.values()
            log.info(f"The starting model scores {start:.2f} dB, and the input {before:.2f} dB.")
            self._record(whole, {"psnr_db_input": before, "psnr_db_start": start})

    def _train(self, phase: Phase) -> None:
        run, state, clock = self._run, self._state, self._budget.clock
        step, optimizer = compile_step(run.stages, phase, run.recipe, run.strategy)
        for variable, value in zip(optimizer.variables, state.optimizer, strict=False):
            variable.assign(value)
        seed = (run.seed, state.phase)
        sampler = PatchSampler(run.store, phase, run.plan.patients, run.recipe, seed)
        datasets = partial(sampler.dataset, state.step)
        batches = iter(run.strategy.distribute_datasets_from_function(datasets))

        slice_s = self._passes.seconds_a_slice(phase)
        validation_s = slice_s * run.plan.validation * len(phase.run)
        saved = validated = clock()
        share_done, losses = None, []
        while state.done < 1:
            rate = run.peak_rate * rate_factor(run.recipe, state.done)
            losses.append(float(step(batches, np.array(rate, np.float32))))
            if not math.isfinite(losses[-1]):
                raise self._diverged(phase)
            # The first step compiled the graph, and so says nothing of the pace.
            share_done = share_done or self._pace(slice_s)
            row = int(state.done * _ROWS_PER_PHASE)
            state.step += 1
            state.done = share_done(state.step)
            self._progress(f"Training {phase.name}", state.done)
            if int(state.done * _ROWS_PER_PHASE) > row:
                fields = {"loss": float(f"{np.mean(losses):.5g}")}
                can_afford = (clock() - validated) * _VALIDATION_SHARE_OF_TIME > validation_s
                if state.done == 1 or can_afford:
                    fields |= self._passes.validation_psnr(phase)
                    validated = clock()
                self._record(phase, fields)
                losses = []
            if clock() - saved > CHECKPOINT_SECONDS and state.done < 1:
                self._save(optimizer.variables)
                saved = clock()

    def _pace(self, slice_s: float) -> Callable[[int], float]:
        """Leaves time for the passes over whole slices that are still to come."""
        phases = self._phases[self._state.phase :]
        passes = sum(len(self._run.store) for phase in phases[1:] if phase.run[0] > 1)
        passes += sum(len(phase.run) * self._run.plan.validation for phase in phases)
        return self._budget.pace(phases, self._state.done, reserved_s=passes * slice_s)

    def _record(self, phase: Phase, fields: dict[str, float]) -> None:
        seconds = round(self._budget.clock(), 1)
        row = {"phase": phase.name, "step": self._state.step, "seconds": seconds, **fields}
        self._state.history.append(row)
        if self._on_row:
            self._on_row(row)

    def _save(self, optimizer_variables: list[Any]) -> None:
        state = self._state
        state.weights = weights_of(self._run.stages)
        state.optimizer = [variable.numpy() for variable in optimizer_variables]
        state.seconds = self._budget.clock()
        if not all(np.isfinite(values).all() for values in state.weights + state.optimizer):
            raise self._diverged(self._phases[min(state.phase, len(self._phases) - 1)])
        if self._run.is_chief:
            save_state(self._run.store.folder, state)

    def _diverged(self, phase: Phase) -> InputError:
        return InputError(
            f"The loss turned NaN or infinite at step {self._state.step + 1} of {phase.name}: a "
            f"learning rate of {self._run.peak_rate:g} is too high for this data. The last good "
            f"checkpoint is kept in {self._run.store.folder}; lower learning_rate in the recipe "
            "and pass `resume=True`."
        )
