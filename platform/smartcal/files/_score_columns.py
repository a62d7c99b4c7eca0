"""Which columns hold the scores, and which class each stands for, judged by names and the first rows."""

import fnmatch
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smartcal.errors import InputError
from smartcal.files._cells import as_cells, is_number, parse_label, parse_number, tidy
from smartcal.files._table import Table, listed, loose_name

Label = int | str
Columns = tuple[str, ...]

_SCORE_WORD = re.compile(
    r"(^|[\W_])(p|pd|pr|phat|y_?hat|prob\w*|scores?|risk|pred\w*|logits?|log_?odds|confidence|outputs?)\d*($|[\W_])"
)
_UNLIKELY = 4
_NUMBERED = re.compile(r"(\D*)(\d+)(\D*)")


def given_columns(table: Table, given: Sequence[str], taken: Sequence[str]) -> Columns:
    """The columns that ``--scores`` names: one by one, separated by commas, or by a pattern."""
    columns: list[str] = []
    for name in (part for item in given for part in ([item] if table.matches(item) else item.split(","))):
        free = (column for column in table.data_columns if column not in taken)
        pattern = "*" in name and not table.matches(name)
        found = [c for c in free if fnmatch.fnmatchcase(loose_name(c), loose_name(name))] if pattern else []
        columns += _in_number_order(found) or [table.column(name, "--scores")]
    if len({*columns, *taken}) < len(columns) + len(set(taken)):
        raise InputError(f"--scores gives {listed(columns)}, but each column can have only one role.")
    return tuple(columns)


def find_columns(table: Table, labels: Sequence[Label], taken: Sequence[str], logits: bool) -> Columns:
    """The one group of columns that looks like scores for ``labels``; an error lists several or none."""
    free = [name for name in table.data_columns if name not in taken]
    heads = {name: values for name in free if (values := _head_numbers(table, name)).size}
    scalars = [name for name, values in heads.items() if values.shape[1] == 1]

    def fits(group: Columns) -> bool:
        values = np.hstack([heads[name] for name in group])
        return _look_like_logits(group, values) if logits else _look_like_probabilities(values)

    groups = _named_groups(scalars, labels, None if logits else fits)
    by_label = {group for group in groups if not logits or loose_name(labels[0]) in map(loose_name, group)}
    groups = groups or _numbered_groups(scalars)
    grouped = {name for group in groups if fits(group) for name in group}
    singles = [(name,) for name in scalars if name not in grouped]
    together = tuple(name for (name,) in singles if fits((name,)))
    if not logits and not grouped and len(together) > 1 and fits(together):
        groups.append(together)
        singles = [single for single in singles if _is_score_name(single[0]) and len(labels) <= 2]
    lists = [(name,) for name in heads if name not in scalars]

    def rank(group: Columns) -> int:
        """Lower is likelier. A score name outranks a fit, so that a fault in that column gets named."""
        named = _is_score_name(group[0]) or (group in by_label and fits(group))
        if len(labels) > 2 and len(group) == 1 and group not in lists:
            return 3 if named else _UNLIKELY
        return (0 if fits(group) else 1) if named else (2 if fits(group) else _UNLIKELY)

    ranks = {group: rank(group) for group in groups + lists + singles}
    top = min(ranks.values(), default=_UNLIKELY)
    best = [group for group in ranks if ranks[group] == top < _UNLIKELY]
    if len(best) == 1:
        return best[0]
    if best:
        options = " or ".join(f"[{listed(group, 4)}]" for group in best[:10])
        raise InputError(f"{table.path}: the scores could be {options}. Choose with --scores.")
    raise InputError(
        f"{table.path}: found no score columns among {listed(free)}. "
        f"Name them with --scores{'' if logits else ', and add --logits if they are logits'}."
    )


def _look_like_probabilities(values: np.ndarray) -> bool:
    values = values[~np.isnan(values).any(axis=1)]
    if not values.size or ((values >= 0) & (values <= 1)).mean() < 0.9:
        return False
    if values.shape[1] == 1:
        return bool(((values > 0) & (values < 1)).any())  # only 0 and 1 is a decision or a flag
    return bool(np.median(np.abs(values.sum(axis=1) - 1)) < 0.02 + min(0.3, 0.001 * values.shape[1]))


def _look_like_logits(group: Columns, values: np.ndarray) -> bool:
    return "logit" in loose_name(group[0]) or bool((values < 0).any() and (values != values.round()).any())


def classes_named_by(columns: Sequence[str], labels: Sequence[Label]) -> list[Label] | None:
    """Each column's class, if the columns are the labels with one prefix and suffix."""
    spell = _spelling(labels)
    by_name = {spell(label): label for label in labels}
    names = [spell(column) for column in columns]
    for prefix, suffix in _affixes(names, list(by_name)):
        if all(name.startswith(prefix) and name.endswith(suffix) for name in names):
            cores = [text[len(prefix) : len(text) - len(suffix)] for text in map(tidy, columns)]
            named = [by_name.get(spell(core), parse_label(core)) for core in cores]
            if None not in named and set(named) >= set(labels):
                return named
    return None


def read_matrix(table: Table, batch: pd.DataFrame, columns: Columns) -> np.ndarray:
    """The scores of a batch, with NaN where cells are empty."""
    width = list_width(table.head[columns[0]]) if len(columns) == 1 else 0
    if width:
        return _list_numbers(table, batch[columns[0]], width)
    return np.column_stack([table.numbers(batch[name]) for name in columns])


def _is_score_name(column: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column)
    return bool(_SCORE_WORD.search(loose_name(words)))


def _spelling(labels: Sequence[Label]) -> Callable[[object], str]:
    """Letter case is ignored, unless it alone tells two labels apart."""
    collide = len({loose_name(label) for label in labels}) < len(labels)
    return (lambda name: tidy(str(name))) if collide else loose_name


def _affixes(names: Sequence[str], labels: Sequence[str]) -> list[tuple[str, str]]:
    """Each prefix and suffix that turn every label into one of ``names``."""
    longest, present = max(labels, key=len), set(names)
    places = (
        (name, found.start()) for name in names for found in re.finditer(f"(?={re.escape(longest)})", name)
    )
    affixes = dict.fromkeys((name[:start], name[start + len(longest) :]) for name, start in places)
    return [(a, b) for a, b in affixes if all(a + label + b in present for label in labels)]


def _named_groups(
    columns: list[str], labels: Sequence[Label], fits: Callable[[Columns], bool] | None
) -> list[Columns]:
    """Columns named after the labels, along with those for classes that have no rows."""
    groups = []
    spell = _spelling(labels)
    by_name = {spell(column): column for column in columns}
    keys = {spell(label) for label in labels}
    numbered = all(isinstance(label, int) for label in labels)
    for prefix, suffix in _affixes(list(by_name), sorted(keys)):
        pattern = re.compile(f"{re.escape(prefix)}({'-?[0-9]+' if numbered else '.+'}){re.escape(suffix)}")
        cores = {column: found[1] for name, column in by_name.items() if (found := pattern.fullmatch(name))}
        narrow = tuple(column for column, core in cores.items() if core in keys)
        wide = tuple(cores)
        belong = fits(wide) if fits else bool(prefix or suffix or numbered)
        groups.append(wide if belong else narrow)
    return [g for g in groups if len(g) > 1 and not any(set(g) < set(other) for other in groups)]


def _numbered_groups(columns: list[str]) -> list[Columns]:
    groups: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        if found := _NUMBERED.fullmatch(loose_name(column)):
            groups.setdefault((found[1], found[3]), []).append(column)
    return [tuple(_in_number_order(group)) for group in groups.values() if len(group) > 1]


def _in_number_order(columns: list[str]) -> list[str]:
    numbers = {column: int(found[2]) for column in columns if (found := _NUMBERED.fullmatch(column))}
    return sorted(columns, key=numbers.__getitem__) if len(numbers) == len(columns) else columns


def _head_numbers(table: Table, name: str) -> np.ndarray:
    """A column's first rows as a matrix; empty unless most of its cells are numbers."""
    column = table.head[name]
    try:
        values = read_matrix(table, table.head, (name,))
    except InputError:
        # One bad cell must not hide the column: it is named when the scores are read.
        if width := list_width(column):
            return np.full((len(column), width), np.nan)
        values = np.array([[_number_or_nan(cell)] for cell in as_cells(column)])
        if 2 * np.isnan(values).sum() >= len(values):
            return np.empty((0, 1))
    return values[:0] if np.isnan(values).all() else values


def _number_or_nan(cell: object) -> float:
    try:
        return parse_number(cell, ".")
    except ValueError:
        return np.nan


def one_hot_positions(labels: list[Any]) -> list[Any]:
    """Labels that are all lists with a single 1, as the position of that 1; any others as they are."""
    positions: dict[Any, int | None] = {None: None}
    for label in set(labels) - {None}:
        values = [_number_or_nan(int(v) if isinstance(v, bool) else v) for v in _as_list(label) or []]
        if len(values) < 2 or values.count(1) != 1 or values.count(0) != len(values) - 1:
            return labels
        positions[label] = values.index(1)
    return [positions[label] for label in labels]


def _as_list(cell: object) -> list[object] | None:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            # As NumPy prints an array, which is how pandas writes a column of them.
            printed = re.fullmatch(r"\s*\[([^,]*)\]\s*", str(cell))
            items = printed[1].split() if printed else []
            return list(items) if items and all(map(is_number, items)) else None
    return cell if isinstance(cell, list) else None


def list_width(column: pd.Series) -> int:
    """The length of the lists that a column holds, or 0 if it holds none."""
    first = next(
        (cell for cell in column if isinstance(cell, list) or (not pd.isna(cell) and cell != "")), None
    )
    return len(_as_list(first) or [])


def _list_numbers(table: Table, column: pd.Series, width: int) -> np.ndarray:
    cells = None if column.dtype == object else pa.chunked_array(pa.array(column)).combine_chunks()
    if cells is not None and hasattr(cells.type, "value_type") and hasattr(cells, "flatten"):
        even = not cells.null_count and pc.all(pc.equal(pc.list_value_length(cells), width)).as_py()
        if even and pa.types.is_floating(cells.type.value_type):
            return cells.flatten().to_numpy(zero_copy_only=False).astype(np.float64).reshape(-1, width)
    values = np.full((len(column), width), np.nan)
    for position, cell in enumerate(as_cells(column)):
        if cell is None or cell == "":
            continue
        items = _as_list(cell) or []
        try:
            if len(items) != width:
                raise ValueError
            values[position] = [parse_number(item, ".") for item in items]
        except ValueError:
            where = table.locate([column.index[position]])
            raise InputError(f"{where}: {column.name!r} should be a list of {width} numbers.") from None
    return values
