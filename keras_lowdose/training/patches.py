"""Batches of patches, each a function of the seed, the phase and the step alone.

That is what lets a resumed run, and any number of devices, see exactly the same data.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..core.backend import tf
from ..core.types import Array
from ..models.recipe import Recipe
from .probes import PROBED_SHARE, random_probe
from .store import SliceStore


def _scramble(keys: Array) -> Array:
    """Well-spread 64-bit numbers from any distinct ones (the SplitMix64 finaliser)."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


class PatchSampler:
    """Draws patches of `images` from the store; `patients` lists each one's slices in it."""

    def __init__(
        self,
        store: SliceStore,
        images: list[int],
        patients: Sequence[Array],
        recipe: Recipe,
        seed: tuple[int, int],
    ) -> None:
        self.store, self.images, self.recipe, self.seed = store, images, recipe, seed
        self._slices = np.concatenate(patients)
        self._starts = np.cumsum([0, *map(len, patients)])
        self._salts = np.random.SeedSequence(seed).generate_state(4, np.uint64)
        self._shuffled = lru_cache(maxsize=2)(self._shuffle)

    def locate(self, step: int) -> tuple[Array, Array, Array, Array]:
        """The slice, top row, left column and one of eight turns for each patch of a batch."""
        size, batch = self.recipe.patch_size, self.recipe.batch_size
        per_slice = self.recipe.patches_per_slice
        patches = np.arange(step * batch, (step + 1) * batch)
        if per_slice != "unlimited":
            patches = self._in_epoch_order(patches, per_slice)
        draws = _scramble(patches.astype(np.uint64) ^ self._salts[:, None]) >> np.uint64(1)
        which, top, left, turn = draws.astype(np.int64)
        which = which % len(self._slices) if per_slice == "unlimited" else patches // per_slice
        slices = self._slices[which]
        room = self.store.shapes[slices] - size + 1
        return (
            slices,
            top % room[:, 0],
            left % room[:, 1],
            turn % 8 * (self.recipe.varied_slices > 0),
        )

    def batch(self, step: int, part: int = 0, parts: int = 1) -> Array:
        """One device's part of the batch: [patch, row, column, image].

        For a contrast loss there is one more image: a probe in the first patches, else zeros.
        """
        slices, top, left, turn = (values[part::parts] for values in self.locate(step))
        width, along = self.store.shapes[slices, 1], np.arange(self.recipe.patch_size)
        down = np.where(turn[:, None] & 1, along[::-1], along) * width[:, None]
        across = np.where(turn[:, None] & 2, along[::-1], along)
        rows, columns = np.where(turn[:, None] & 4, [across, down], [down, across])
        corner = self.store.offsets[slices] + top * width + left
        pixels = (corner[:, None] + rows)[:, :, None] + columns[:, None, :]
        patches = self.store.gather(self.images, pixels)
        if not self.recipe.contrast_weight:
            return patches
        probes = np.zeros_like(patches[..., :1])
        for at, number in enumerate(
            range(part, math.ceil(PROBED_SHARE * self.recipe.batch_size), parts)
        ):
            rng = np.random.default_rng([*self.seed, step, number])
            noisy, target = patches[at, ..., 0], patches[at, ..., -1]
            probes[at, ..., 0] = random_probe(noisy, target, self.recipe.disc_share, rng)
        return np.concatenate([patches, probes], axis=-1)

    def dataset(self, first_step: int, context: Any) -> Any:
        """The endless tf.data pipeline of one machine: its devices' parts, step after step."""
        parts = context.num_replicas_in_sync
        local = parts // context.num_input_pipelines
        size = self.recipe.patch_size
        channels = len(self.images) + bool(self.recipe.contrast_weight)

        def load(count: Any) -> Array:
            step, device = divmod(int(count), local)
            return self.batch(step, context.input_pipeline_id * local + device, parts)

        def traced(count: Any) -> Any:
            patches = tf.numpy_function(load, [count], tf.float32, stateful=False)
            return tf.ensure_shape(patches, (None, size, size, channels))

        return tf.data.Dataset.counter(first_step * local).map(traced).prefetch(2 * local)

    def _in_epoch_order(self, counts: Array, per_slice: int) -> Array:
        """A fixed set of patches, taken patient after patient and shuffled within each."""
        starts = self._starts * per_slice
        epochs, places = np.divmod(counts, starts[-1])
        patients = np.searchsorted(starts, places, side="right") - 1
        patches = np.empty_like(counts)
        for epoch, patient in sorted(set(zip(epochs.tolist(), patients.tolist(), strict=True))):
            chosen = (epochs == epoch) & (patients == patient)
            order = self._shuffled(epoch, patient, int(starts[patient + 1] - starts[patient]))
            patches[chosen] = starts[patient] + order[places[chosen] - starts[patient]]
        return patches

    def _shuffle(self, epoch: int, patient: int, count: int) -> Array:
        return np.random.default_rng([*self.seed, epoch, patient]).permutation(count)
