"""One check of whether scores and labels can be what they were taken for."""

from smartcal.doubts._doubt import (
    GUESSES,
    Doubt,
    DoubtWarning,
    Guess,
    OnDoubt,
    stop_at_doubts,
    warn_of_doubts,
)
from smartcal.doubts._find import doubts_about, doubts_about_scores, find_doubts, guesses_about
from smartcal.doubts._overlap import RowSketch

__all__ = [
    "GUESSES",
    "Doubt",
    "DoubtWarning",
    "Guess",
    "OnDoubt",
    "RowSketch",
    "doubts_about",
    "doubts_about_scores",
    "find_doubts",
    "guesses_about",
    "stop_at_doubts",
    "warn_of_doubts",
]
