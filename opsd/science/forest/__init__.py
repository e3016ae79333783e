"""A fast evaluator for LightGBM models that gives LightGBM's own results."""

from opsd.science.forest.evaluator import Forest
from opsd.science.forest.lightgbm_text import BadForestError

__all__ = ["BadForestError", "Forest"]
