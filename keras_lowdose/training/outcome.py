"""What a finished run has to own up to: too few steps, or no gain over the model it began with."""

import logging
from dataclasses import replace

from ..models.card import Card
from .budget import FEWEST_STEPS
from .phase import phases_of
from .prepare import Prepared, assign_weights

log = logging.getLogger(__name__)


def settle(card: Card, run: Prepared) -> Card:
    """Put the starting weights back into `run.stages` if they score higher, and say so."""
    phases = phases_of(run.recipe, run.is_fine_tuning, run.plan.smallest_px)
    steps = card.training["steps"]
    if all(steps[phase.name] <= FEWEST_STEPS < phase.steps for phase in phases):
        log.info(
            f"The time allowed only the minimum of {FEWEST_STEPS} steps a phase, so next to "
            "nothing was learned. Give it more minutes."
        )
        card = replace(card, training=card.training | {"only_minimum_steps": True})
    if not run.is_fine_tuning:
        return card

    scores = card.scores["validation"]
    if not scores:
        log.info(
            "With no patient held out, nothing shows that this model is better than the one it "
            "started from. Give scans of two patients or more."
        )
        return card
    last = f"psnr_db_stage{run.recipe.stages}"
    start_db, tuned_db = scores["psnr_db_start"], scores[last]
    if tuned_db >= start_db:
        return card
    log.info(
        f"Fine-tuning scored {tuned_db:.3f} dB on validation, below the starting model's "
        f"{start_db:.3f}, so the starting model's weights were kept."
    )
    assign_weights(run.stages, run.start)
    kept = {"psnr_db_input": scores["psnr_db_input"], "psnr_db_start": start_db, last: start_db}
    training = card.training | {"kept_start": True, "psnr_db_discarded": tuned_db}
    return replace(card, training=training, scores={"validation": kept})
