"""The true share of a class from scores on all rows and labels on a few, and which rows to label."""

from smartcal.rates._choose import choose_rows
from smartcal.rates._estimate import estimate_rate
from smartcal.rates._plot import plot_rates
from smartcal.rates._rate import Rate

__all__ = ["Rate", "choose_rows", "estimate_rate", "plot_rates"]
