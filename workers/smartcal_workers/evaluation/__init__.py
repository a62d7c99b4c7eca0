"""The SmartCal paper's evaluation, from a knowledge base."""

from smartcal_workers.evaluation._markdown import markdown_table
from smartcal_workers.evaluation._run import run_evaluation

__all__ = ["markdown_table", "run_evaluation"]
