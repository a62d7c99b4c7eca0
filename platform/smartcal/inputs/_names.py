"""Which class, if any, a score column is named after."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

_SCORE_WORD = r"(p|pr|prob|probs|proba|probability|score|risk|pred|prediction|logit)"
_SCORE_SUFFIX = re.compile(rf"([\W_]+{_SCORE_WORD})+$")
_BEFORE_A_CLASS = re.compile(rf"(^|[\W_])({_SCORE_WORD}|class|label|target|y)[\W_]+$")
_NEGATION = re.compile(r"(^|[\W_])(not|non|no)[\W_]+$")


def label_key(label: Any) -> str:
    """One spelling for 1, 1.0 and "1", so that column names and numeric labels can meet."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = str(label)
    return text[:-2] if re.fullmatch(r"-?\d+\.0", text) else text


def class_named_in(column: str, labels: Sequence[Any]) -> Any:
    """The label that a column such as ``p_fraud`` or ``fraud_score`` is named after, or None."""
    return _class_named_in(column, _by_spelling(labels))


def names_contradict(columns: Sequence[str], classes: Sequence[Any]) -> bool:
    """Whether taking the columns in order would give one to a class other than the word in its name."""
    words = _by_spelling([label for label in classes if isinstance(label, str) and not label.isdigit()])
    return any(
        _class_named_in(column, words) not in (None, label)
        for column, label in zip(columns, classes, strict=False)
    )


def _spelling(name: Any) -> str:
    return "_".join(unicodedata.normalize("NFKC", label_key(name)).casefold().split())


def _by_spelling(labels: Sequence[Any]) -> dict[str, Any]:
    spelt = [(_spelling(label), label) for label in labels]
    counts = Counter(text for text, _ in spelt)
    return {text: label for text, label in spelt if counts[text] == 1}


def _class_named_in(column: str, labels: dict[str, Any]) -> Any:
    name = _spelling(column)
    for stem in (name, name.rstrip(")]"), _SCORE_SUFFIX.sub("", name)):
        for cut in (0, *(found.end() for found in re.finditer(r"[\W_]", stem))):
            head, tail = stem[:cut], label_key(stem[cut:])
            # The 0 of p_0 is a class; that of model_0, score_v2.0 or a bare 0 is not.
            if tail not in labels or (tail.lstrip("-").isdigit() and not _BEFORE_A_CLASS.search(head)):
                continue
            if not _NEGATION.search(head):
                return labels[tail]
            others = [label for text, label in labels.items() if text != tail]
            return others[0] if len(others) == 1 else None
    return None
