"""Numbers and names as the evidence writes them."""

import json
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd


def percent(share: float, decimals: int = 1) -> str:
    """A share as a percentage, with two significant digits under 1%."""
    if math.isnan(share):
        return ""
    if abs(share) >= 0.01 or abs(share) < 1e-6:
        return f"{share:z.{decimals}%}"
    return f"{100 * share:.2g}%"


def text_table(lines: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """Cells padded into columns. ``alignment`` has a "<" or a ">" for each."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map("{:{}{}}".format, line, alignment, widths)).rstrip() for line in lines]


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows as JSON values, with None for NaN."""
    return json.loads(table.to_json(orient="records", double_precision=15))
