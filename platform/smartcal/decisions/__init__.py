"""From probabilities to decisions: the least expected cost, or a guaranteed error, precision or recall."""

from smartcal.decisions._decision import Decision
from smartcal.decisions._goals import Guarantee
from smartcal.decisions._plots import plot_tradeoff
from smartcal.decisions._rule import DecisionRule

__all__ = ["Decision", "DecisionRule", "Guarantee", "plot_tradeoff"]
