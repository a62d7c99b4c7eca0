"""Statistics on checked arrays, which the fits and the estimates share."""

from smartcal.stats._auc import auc_by_row, share_below
from smartcal.stats._betting import Bet, Blocks, Stream, bets_beyond
from smartcal.stats._design import (
    LEVEL,
    UNDEFINED,
    Design,
    Figure,
    confidence_text,
    effective_rows,
    independent_rows,
    read_confidence,
    wilson_interval,
)
from smartcal.stats._logistic import fit_logistic
from smartcal.stats._mixture import fit_mixture_weights
from smartcal.stats._newton import TOLERANCE, Expansion, Problem, minimise
from smartcal.stats._random_effects import RandomEffects
from smartcal.stats._rounding import Cells, cells_of, round_bin_down, round_down

__all__ = [
    "LEVEL",
    "TOLERANCE",
    "UNDEFINED",
    "Bet",
    "Blocks",
    "Cells",
    "Design",
    "Expansion",
    "Figure",
    "Problem",
    "RandomEffects",
    "Stream",
    "auc_by_row",
    "bets_beyond",
    "cells_of",
    "confidence_text",
    "effective_rows",
    "fit_logistic",
    "fit_mixture_weights",
    "independent_rows",
    "minimise",
    "read_confidence",
    "round_bin_down",
    "round_down",
    "share_below",
    "wilson_interval",
]
