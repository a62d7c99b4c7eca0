"""Each segment, or each label, before and after calibration."""

import numpy as np
import pandas as pd

from smartcal.inputs import TINY
from smartcal.metrics.arrays import row_log_loss
from smartcal.report._held_out import HeldOut
from smartcal.report._rates import Rates

_LEVEL = 0.05
_MISSING = "(missing or unseen)"


def segment_table(rows: HeldOut) -> pd.DataFrame | None:
    """`Gain.segments`. The intervals hold together, by Bonferroni's rule over all the segments."""
    sample, segmentation = rows.sample, rows.read.segmentation
    if segmentation is None or sample.scores.segments is None:
        return None
    found = [np.unique(codes, return_inverse=True) for codes in sample.scores.segments.T]
    level = _LEVEL / sum(len(levels) for levels, _ in found)
    tables = []
    for column, (levels, cells) in zip(segmentation.columns, found, strict=True):
        names = np.array([*column.level_names, _MISSING], dtype=object)[levels]
        table = {"column": column.name, "segment": names, "rows": np.bincount(cells)}
        for side, proba in (("before", sample.scores.proba), ("after", rows.calibrated)):
            rates = Rates.of(sample, proba, cells, level)
            losses = np.bincount(cells, sample.weight * row_log_loss(sample.y, proba))
            table |= {
                f"predicted_{side}": rates.predicted,
                f"observed_{side}": rates.observed,
                side: rates.predicted - rates.observed,
                f"{side}_low": rates.predicted - rates.high,
                f"{side}_high": rates.predicted - rates.low,
                f"log_loss_{side}": losses / np.bincount(cells, sample.weight),
            }
        tables.append(pd.DataFrame(table))
    whole = pd.concat(tables, ignore_index=True)
    worst = np.maximum(badness(whole, "before"), badness(whole, "after"))
    return whole.iloc[np.argsort(-worst, kind="stable")].reset_index(drop=True)


def badness(table: pd.DataFrame, side: str) -> np.ndarray:
    """Above 0, how far a gap's interval is from 0. Otherwise, from -1 up, how nearly it leaves 0 out."""
    gap, low, high = (table[side + end].to_numpy() for end in ("", "_low", "_high"))
    clear = np.where(gap > 0, low, -high)
    return np.where(clear > 0, clear, clear / np.maximum(np.abs(gap) - clear, TINY))
