"""Statistics on checked arrays, which the fits and the estimates share."""

from smartcal.stats._auc import auc_by_row, share_below
from smartcal.stats._design import (
    LEVEL,
    NORMAL_CRITICAL_VALUE,
    UNDEFINED,
    Design,
    Figure,
    design_effect,
    effective_rows,
    wilson_interval,
)
from smartcal.stats._logistic import fit_logistic
from smartcal.stats._mixture import fit_mixture_weights
from smartcal.stats._newton import TOLERANCE, Expansion, Problem, minimise

__all__ = [
    "LEVEL",
    "NORMAL_CRITICAL_VALUE",
    "TOLERANCE",
    "UNDEFINED",
    "Design",
    "Expansion",
    "Figure",
    "Problem",
    "auc_by_row",
    "design_effect",
    "effective_rows",
    "fit_logistic",
    "fit_mixture_weights",
    "minimise",
    "share_below",
    "wilson_interval",
]
