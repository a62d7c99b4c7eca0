"""A language model's likeliest tokens, wherever a response keeps them, as a log-probability for each class.

Providers nest them differently, but all give, for each step of the answer, tokens with log-probabilities.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._cells import as_cells, parse_label
from smartcal.files._table import Table, loose_name
from smartcal.files._verdict import ClassOf, verdict_step
from smartcal.inputs import Array, find_classes, listing, natural_key

#: For each step of an answer, tokens and their log-probabilities. The first token is the one it gave.
Steps = list[list[tuple[str, float]]]

#: Ends the name of a derived column of `Steps`.
STEPS = " (tokens)"

_LOG_NAME = re.compile(r"log_?(prob|lik)")
_TOKEN_KEYS = ("token", "text", "label")
# The prompt's own tokens, which some servers echo.
_PROMPT_KEY = re.compile(r"prompt|input|prefill")
_AROUND_A_WORD = " \t\r\n▁ĠĊ\"'`*_()[]{}.,:;!"
# OpenAI's mark for a token whose log-probability is not known.
_UNKNOWN = -9999.0
# Stands in every class's column where the verdict is unclear, until the columns are known to be used.
_NO_VERDICT = -99999.0
# Single precision hides a smaller remainder, and may lift a logarithm above 0.
_LEAST_REST, _SLACK = 1e-7, 1e-4
_DEEPEST, _USUAL_SHARE = 12, 0.02


def is_log_name(name: Any) -> bool:
    return bool(_LOG_NAME.search(loose_name(name)))


def steps_in(cell: Any, key: str, depth: int = 0) -> Steps:
    """The one answer in a cell called ``key``. Of a list of answers it is the first."""
    if not isinstance(cell, dict | list) or not cell or depth > _DEEPEST:
        return []
    if isinstance(cell, list) and not isinstance(cell[-1], dict | list | tuple):
        return []
    if listed := _listed(cell, key):
        if isinstance(cell, dict):
            return [sorted(listed, key=lambda pair: -pair[1])]
        if any(map(_is_top_key, cell[0] if isinstance(cell[0], dict) else ())):
            return [_with_rivals(item) for item in cell if _entry(item)]
        rivals = _is_top_key(key) or sum(math.exp(log) for _, log in listed) < 1.02
        one_step = rivals and not re.search(
            "chosen|content|tokens", loose_name(key).replace("top_tokens", "")
        )
        return [sorted(listed, key=lambda pair: -pair[1])] if one_step else [[pair] for pair in listed]
    if isinstance(cell, list):
        found = (steps for item in cell if (steps := steps_in(item, key, depth + 1)))
        return [steps[0] for steps in found] if _is_top_key(key) else next(found, [])
    own = [name for name in cell if not _PROMPT_KEY.search(loose_name(name))]
    for names in (filter(_is_top_key, own), own):
        if answers := [steps for name in names if (steps := steps_in(cell[name], name, depth + 1))]:
            return answers[0] if len(answers) == 1 else []
    return []


def _is_top_key(key: Any) -> bool:
    return bool(re.search(r"(^|[._])top_?(log|cand|tok)", loose_name(key)))


def _is_log(value: Any) -> bool:
    return type(value) in (int, float) and value <= _SLACK


def _entry(item: Any) -> tuple[str, float] | None:
    """From a record such as ``{"token": "Yes", "logprob": -0.1}``."""
    if not isinstance(item, dict):
        return None
    token = next((item[key] for key in _TOKEN_KEYS if isinstance(item.get(key), str)), None)
    log = next((value for key, value in item.items() if _is_log(value) and is_log_name(key)), None)
    return None if token is None or log is None else (token, log)


def _listed(cell: Any, key: str) -> list[tuple[str, float]]:
    """From such records, or under a name that says so, from ``{"Yes": -0.1}`` or ``[("Yes", -0.1)]``."""
    if isinstance(cell, list) and isinstance(cell[0], dict):
        return [pair for pair in map(_entry, cell) if pair]
    pairs = list(cell.items()) if isinstance(cell, dict) else cell
    if not is_log_name(key) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        return []
    pairs = [(token, log) for token, log in pairs if log is not None]
    return pairs if all(isinstance(token, str) and _is_log(log) for token, log in pairs) else []


def _with_rivals(item: dict[str, Any]) -> list[tuple[str, float]]:
    given = _entry(item)
    assert given is not None
    key = next(filter(_is_top_key, item), "")
    rivals = _listed(item[key], key) if isinstance(item.get(key), dict | list) and item[key] else []
    if given in rivals:
        rivals.remove(given)
        return [given, *rivals]
    return [given, *(pair for pair in rivals if pair[0] != given[0])]


def answer_text(steps: Steps) -> str | None:
    return "".join(step[0][0] for step in steps).strip() or None


def answer_log(steps: Steps) -> float | None:
    """The log-probability of the whole answer."""
    return float(sum(step[0][1] for step in steps)) if steps else None


def answer_columns(table: Table) -> list[str]:
    """The columns that hold answers with their tokens."""
    return [name.removesuffix(STEPS) for name in table.derived if name.endswith(STEPS)]


def usual_answers(table: Table) -> list[Any]:
    """The words that the first rows' answers often begin with, each in its commonest spelling."""
    words = Counter(
        next((word for step in steps if (word := step[0][0].strip(_AROUND_A_WORD))), None)
        for name in answer_columns(table)
        for steps in filter(None, as_cells(table.head[name + STEPS]))
    )
    usual = [word for word, n in words.most_common() if word and n >= _USUAL_SHARE * words.total()]
    return sorted({loose_name(word): parse_label(word) for word in usual[::-1]}.values(), key=natural_key)


def tokens_error(table: Table, classes: Sequence[Any]) -> InputError:
    name = answer_columns(table)[0]
    return InputError(
        f"{table.path}: the tokens in {name!r} do not cover the classes {listing(classes)}. The answers "
        f"begin with {listing(usual_answers(table)) or 'many different words'}. Spell the labels as the "
        "model does, and let no two begin with the same token. For the chance that the whole answer is "
        f"right, give --scores {name}.answer_logprob, and --predicted {name}.answer unless the labels say "
        "whether it was."
    )


def with_class_tokens(table: Table, classes: Sequence[Any], needed: Sequence[Any] = ()) -> Table:
    """With a column for each class, from the answers that mostly list classes, and all the ``needed``."""
    class_of, derived, families = _matcher(classes), dict(table.derived), dict(table.families)
    for name in answer_columns(table) if len(classes) > 1 else ():
        answers = filter(None, as_cells(table.head[name + STEPS]))
        found = [{class_of(token) for step in steps for token, _ in step} - {None} for steps in answers]
        if 2 * sum(map(bool, found)) < len(found) or {*find_classes(needed, classes)} - set().union(*found):
            continue
        stem = name if is_log_name(name) else f"{name}.logprob"
        families[name] = tuple(f"{stem}.{label}" for label in classes)
        derived |= _columns(
            table.derived[name + STEPS], families[name], class_of, _matcher(classes, whole=True)
        )
    if families == table.families:
        return table
    made = {column for name in answer_columns(table) for column in families.get(name, ())}
    return replace(table, derived=derived, families=families, spent=table.spent - made)


def with_clear_verdicts(
    table: Table, columns: Sequence[str], lines: pd.Index, logs: Array, skip: bool
) -> Array:
    """Stop at answers whose verdict is unclear, or with ``skip`` give them no score."""
    names = [name for name in answer_columns(table) if columns[0] in table.families.get(name, ())]
    if not names or not (unclear := logs[:, 0] == _NO_VERDICT).any():
        return logs
    if not skip:
        raise InputError(
            f"{table.locate(lines[unclear].tolist())}: it is unclear which token in {names[0]!r} is the "
            "verdict. The answer gives no class as its verdict, or gives several, or its verdict shares a "
            "first token with another class. Have the model end with a line such as 'Answer: Yes', or give "
            "--skip-incomplete to treat these answers as having no score."
        )
    return np.where(unclear[:, None], np.nan, logs)


def _columns(
    answers: Callable[[pd.DataFrame], pd.Series], names: Sequence[str], class_of: ClassOf, spelt_by: ClassOf
) -> dict[str, Callable[[pd.DataFrame], pd.Series]]:
    last: list[Any] = [None, None]

    def frame(batch: pd.DataFrame) -> pd.DataFrame:
        if last[0] is not batch:
            rows = [_class_logs(steps, class_of, spelt_by, len(names)) for steps in answers(batch)]
            last[:] = batch, pd.DataFrame(rows, batch.index, list(names), dtype=float)
        return last[1]

    return {name: lambda batch, name=name: frame(batch)[name] for name in names}  # type: ignore[misc]


def _matcher(classes: Sequence[Any], *, whole: bool = False) -> ClassOf:
    """Finds the class that a text spells, as " yes" does, or unless ``whole`` begins, as "Neg" does."""
    names = [loose_name(label) for label in classes]
    numbers = sorted(label for label in classes if isinstance(label, int))
    aliases: dict[str, Any] = {"yes": 1, "no": 0}
    if len(classes) > 2:
        counted = numbers in ([*range(len(classes))], [*range(1, len(classes) + 1)])
        aliases = dict(zip("abcdefghijklmnopqrstuvwxyz", numbers, strict=False)) if counted else {}

    @lru_cache(maxsize=2**16)
    def class_of(token: str) -> int | None:
        word = token.strip(_AROUND_A_WORD)
        spelt = loose_name(word)
        exact = find_classes([token.strip(), word, aliases.get(spelt, word)], classes)
        begun = [] if whole else [k for k, name in enumerate(names) if name.startswith(spelt)]
        part = begun[0] if len(begun) == 1 and len(word) > 1 and word.replace(" ", "").isalpha() else None
        return next((k for k in exact if k is not None), part)

    return class_of


def _class_logs(steps: Steps | None, class_of: ClassOf, spelt_by: ClassOf, n_classes: int) -> list[float]:
    """Each class's log-probability at the step where the model chooses among them."""
    if not steps:
        return [math.nan] * n_classes
    if (at := verdict_step([step[0][0] for step in steps], class_of, spelt_by)) is None:
        return [_NO_VERDICT] * n_classes
    chosen = steps[at]
    known = [(token, min(log, 0.0)) for token, log in chosen if log > _UNKNOWN]
    by_class: dict[int | None, list[float]] = {}
    for token, log in known:
        by_class.setdefault(class_of(token), []).append(log)
    # A class that is not listed has no more than the least listed token, nor than its share of the rest.
    rest = max(1 - sum(math.exp(log) for _, log in known), _LEAST_REST)
    n_absent = max(n_classes - len(by_class.keys() - {None}), 1)
    absent = min([math.log(rest / n_absent), *(log for _, log in known)])
    return [_log_of_sum(by_class.get(k, [absent])) for k in range(n_classes)]


def _log_of_sum(logs: list[float]) -> float:
    top = max(logs)
    return min(top + math.log(sum(math.exp(log - top) for log in logs)), 0.0)
