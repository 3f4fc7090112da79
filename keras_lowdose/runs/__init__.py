"""A tree of scans to a tree of results, one scan at a time."""

from .bids import is_set_apart, source_name
from .job import Job, LeftOut
from .manifest import Cohort, CohortScan
from .masks import is_label_image
from .parts import part_of
from .run import run_cohort
from .sidecars import merged_fields, sidecars_of
from .trees import find_ct_tree
from .walk import cohort_inputs, is_cohort

__all__ = [
    "Cohort",
    "CohortScan",
    "Job",
    "LeftOut",
    "cohort_inputs",
    "find_ct_tree",
    "is_cohort",
    "is_label_image",
    "is_set_apart",
    "merged_fields",
    "part_of",
    "run_cohort",
    "sidecars_of",
    "source_name",
]
