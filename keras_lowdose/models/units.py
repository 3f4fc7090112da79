"""The scale in which networks see CT values."""

HU_PER_UNIT = 512.0
