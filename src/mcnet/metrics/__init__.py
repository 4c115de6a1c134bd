"""Scores from two masks and a spacing, and statistics over scores."""

from mcnet.metrics.evaluation import Evaluation
from mcnet.metrics.scores import SCORE_NAMES, Scores, score

__all__ = ["SCORE_NAMES", "Evaluation", "Scores", "score"]
