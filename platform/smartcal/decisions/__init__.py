"""From probabilities to decisions: the least expected cost, or a guaranteed error, precision or recall."""

from smartcal.decisions._plots import plot_tradeoff
from smartcal.decisions._rule import DecisionRule
from smartcal.guarantees import Decision, Guarantee

__all__ = ["Decision", "DecisionRule", "Guarantee", "plot_tradeoff"]
