"""The one way from IN to OUT: find, plan, claim, work and report."""

from .driver import run
from .report import Cohort, CohortScan, Denoised, Outcome, Report, Simulated
from .task import Job, Request, Task, UnusableError, Work

__all__ = [
    "Cohort",
    "CohortScan",
    "Denoised",
    "Job",
    "Outcome",
    "Report",
    "Request",
    "Simulated",
    "Task",
    "UnusableError",
    "Work",
    "run",
]
