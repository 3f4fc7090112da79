"""Passes of the stages over whole slices: for validation, and to give the next stage its input."""

import time
from typing import Any

import numpy as np

from ..cascade.layers import Tensor
from ..cascade.model import restore_coarse, run_stages
from ..core.backend import keras, tf
from ..core.defaults import DEFAULT_BLEND
from ..core.progress import Progress
from ..evaluation.metrics import psnr_db
from ..models.recipe import Recipe
from ..models.units import HU_PER_UNIT
from .phase import Phase
from .store import TARGET, SliceStore


def scoring_blend(recipe: Recipe) -> float:
    """A full-dose reference holds noise of its own, so a noise-free estimate is scored blended."""
    return DEFAULT_BLEND if recipe.target == "noise_free" else 1.0


def _any_size(inputs: Any) -> Any:
    return keras.tree.map_structure(lambda one: tf.TensorSpec(one.shape), inputs)


class Passes:
    """The first `validation` slices of `store` are held out."""

    def __init__(
        self, stages: list[keras.Model], recipe: Recipe, store: SliceStore, validation: int
    ) -> None:
        self._recipe, self._store, self._validation = recipe, store, validation
        self._residues = {
            k: tf.function(stage, input_signature=[_any_size(stage.input)], autograph=False)
            for k, stage in enumerate(stages, start=1)
        }

    def validation_psnr(self, phase: Phase) -> dict[str, float]:
        """Mean PSNR on the held-out slices of the input, then of each stage that `phase` trains."""
        scores, blend = [], scoring_blend(self._recipe)
        for index in range(self._validation):
            images = self._denoise(index, phase.run, phase.images)
            noisy, target_hu = images[0], images[TARGET][0, ..., 0] * HU_PER_UNIT
            estimates = [
                restore_coarse(noisy, images[k], self._recipe, "any") for k in phase.stages
            ]
            results = [noisy + blend * (np.asarray(one) - noisy) for one in [noisy, *estimates]]
            scores.append([psnr_db(one[0, ..., 0] * HU_PER_UNIT, target_hu) for one in results])
        names = ["input", *(f"stage{k}" for k in phase.stages)]
        means = np.mean(scores, axis=0).round(3).tolist() if scores else []
        return {f"psnr_db_{name}": mean for name, mean in zip(names, means, strict=False)}

    def store_outputs(self, stage: int, progress: Progress) -> None:
        store, seen = self._store, self._recipe.stack_of(stage)
        if store.count(stage) < len(store):
            for earlier in seen[1:]:  # missing on a machine that is new
                self.store_outputs(earlier, progress)
        for index in range(store.count(stage), len(store)):
            output = self._denoise(index, range(stage, stage + 1), seen)[stage]
            store.put(stage, index, np.asarray(output)[0, ..., 0])
            progress(f"Applying stage {stage}", (index + 1) / len(store))
        if self._recipe.stack == "last" and stage > 1:
            store.drop(stage - 1)

    def seconds_a_slice(self, phase: Phase) -> float:
        """Of the first stage that `phase` runs."""
        for _ in range(2):  # the first call traces
            began = time.monotonic()
            self._denoise(0, phase.run[:1], phase.images)
        return time.monotonic() - began

    def _denoise(self, index: int, stages: range, stored: list[int]) -> dict[int, Tensor]:
        """A whole slice's `stored` images and the outputs of `stages`, as batches of one."""
        images = np.split(self._store.stack(stored, index)[None], len(stored), axis=-1)
        residues = {k: self._residues[k] for k in stages}
        return run_stages(residues, dict(zip(stored, images, strict=True)), self._recipe)
