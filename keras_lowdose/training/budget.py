"""How a run's minutes are shared among its phases, and how far a phase has come."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .phase import Phase

FEWEST_STEPS = 10


@dataclass(frozen=True)
class Budget:
    """`clock` gives the seconds that the whole run has taken, of which it may take `seconds`.

    `agree` turns this machine's view of a phase's progress into the one that all machines take.
    """

    seconds: float
    clock: Callable[[], float]
    agree: Callable[[float], float] = float

    def pace(
        self, phases: Sequence[Phase], done: float, reserved_s: float
    ) -> Callable[[int], float]:
        """From now on, the share of `phases[0]` that is behind it after a number of steps.

        It ends at its steps or at its share of the time left, whichever comes first. `done` is
        where it stands now, and `reserved_s` what the run still needs for other work.
        """
        phase, began = phases[0], self.clock()
        costs = [one.steps * len(one.run) for one in phases]
        left_s = max(self.seconds - began - reserved_s, 1e-3)
        whole_phase_s = left_s * costs[0] / (sum(costs) - costs[0] * done)

        def share_done(steps: int) -> float:
            by_clock = 0.0
            if math.isfinite(self.seconds):
                by_clock = self.agree(done + (self.clock() - began) / whole_phase_s)
            return min(max(steps / phase.steps, min(by_clock, steps / FEWEST_STEPS)), 1.0)

        return share_done
