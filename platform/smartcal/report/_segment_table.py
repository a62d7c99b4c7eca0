"""The gap in each segment, before calibration and after it."""

import numpy as np
import pandas as pd

from smartcal.assessment import losses_by_row, p_value_across
from smartcal.display import FEWEST_SHOWN
from smartcal.inputs import TINY, Array
from smartcal.report._held_out import HeldOut


def segment_table(rows: HeldOut) -> pd.DataFrame | None:
    """`Gain.segments`. The intervals hold together, by Bonferroni's rule over all the segments."""
    raw, design = rows.raw, rows.raw.design
    columns = list(raw.levels())
    if raw.labels is not None:
        present, cells = np.unique(raw.labels, return_inverse=True)
        columns.insert(0, ("label", raw.schema.classes[present].tolist(), cells))
    if not any(name is not None for _, names, _ in columns for name in names):
        return None
    risk, tables = (1 - raw.confidence) / sum(len(names) for _, names, _ in columns), []
    for column, names, cells in columns:
        table = {"column": column, "segment": names, "rows": raw.rows_by(cells)}
        mass = np.bincount(cells, design.share)
        for side, own in (("before", rows.before), ("after", rows.calibrated)):
            predicted, observed, low, high = design.rates(*own.forecasts(), cells, risk)
            table |= {
                f"predicted_{side}": predicted,
                f"observed_{side}": observed,
                side: predicted - observed,
                f"{side}_low": predicted - high,
                f"{side}_high": predicted - low,
                f"log_loss_{side}": np.bincount(cells, design.share * losses_by_row(own)["log_loss"]) / mass,
            }
        tables.append(pd.DataFrame(table))
    whole = pd.concat(tables).dropna(subset="segment").query(f"rows >= {FEWEST_SHOWN}")
    worst = np.maximum(_gap_significance(whole, "before"), _gap_significance(whole, "after"))
    return whole.iloc[np.argsort(-worst, kind="stable")].reset_index(drop=True)


def off_together(rows: HeldOut) -> list[str]:
    """The sides, of "before" and "after", on which a joint test finds gaps in some column's segments.

    It finds gaps that many segments have but none has the rows to prove. Groups could tie the segments to
    each other, so grouped rows are not tested.
    """
    columns = [] if rows.raw.grouped else [cells for _, _, cells in rows.raw.levels()]
    return [
        side
        for side, own in (("before", rows.before), ("after", rows.calibrated))
        if any(p_value_across(own, cells) * len(columns) <= 1 - rows.raw.confidence for cells in columns)
    ]


def _gap_significance(table: pd.DataFrame, side: str) -> Array:
    """Above 0, how far a gap's interval is from 0. Otherwise, from -1 up, how nearly it leaves 0 out."""
    gap, low, high = (table[side + end].to_numpy() for end in ("", "_low", "_high"))
    clear = np.where(gap > 0, low, -high)
    return np.where(clear > 0, clear, clear / np.maximum(np.abs(gap) - clear, TINY))
