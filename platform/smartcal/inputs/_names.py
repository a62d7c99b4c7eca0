"""How labels are spelt, and which class, if any, a score column is named after."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

_SCORE_WORD = r"(p|pr|prob|probs|proba|probability|score|risk|pred|prediction|logit)"
_SCORE_SUFFIX = re.compile(rf"([\W_]+{_SCORE_WORD})+$")
_BEFORE_A_CLASS = re.compile(rf"(^|[\W_])({_SCORE_WORD}|class|label|target|y)[\W_]+$")
_NEGATION = re.compile(r"(^|[\W_])(not|non|no)[\W_]+$")
# Words in a column's name that do not say which event it scores.
_NO_SUBJECT = re.compile(
    rf"{_SCORE_WORD}s?|\w|probabilities|predicted|hat|raw|new|model|output|value|class|of|is|pd|conf(idence)?"
    r"|train|test|val(id)?|cal|oof|live"
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))
_MOST_IN_PART = 50
_TRUTH_VALUES = {"true": "1", "false": "0"}
# What tools put before a class: __label__cat, 2:cat, and LABEL_1 or class_1 for the class 1.
_CLASS_PREFIX = re.compile(r"^(__label__|\d+:(?=\D)|(label|class)_(?=\d+$))")


def label_key(label: Any) -> str:
    """One spelling for 1, 1.0 and "1", so that column names and numeric labels can meet."""
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    return text[:-2] if re.fullmatch(r"-?[0-9]+\.0", text) else text


def whole_number(text: str) -> int | None:
    """The number in a label such as ``+1``, ``1.00`` or ``1,0``. ``01`` is a code, and ``1.000`` unclear."""
    if re.fullmatch(r"-?\d\.\d{6,}e\+0\d", text, re.ASCII) and float(text).is_integer():
        return int(float(text))  # as numpy.savetxt writes it
    whole = re.fullmatch(r"([+−-]?(?:0|[1-9]\d{0,17}))(?:[.,]0{1,2}|\.0{4,})?", text, re.ASCII)
    return int(whole[1].replace("−", "-")) if whole else None


def loose_key(label: Any) -> str:
    """`label_key`, with one spelling also for any letter case and any way to write a whole number."""
    text = tidy_text(label_key(label)).casefold()
    return text if (number := whole_number(text)) is None else str(number)


def tidy_text(text: str) -> str:
    """The text without invisible characters, and with single spaces between its words only."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def _spelling(name: Any) -> str:
    """Also one spelling for any letter case and spacing."""
    return unicodedata.normalize("NFKC", tidy_text(label_key(name))).casefold().replace(" ", "_")


def _bare_spelling(name: Any) -> str:
    """Also without a tool's prefix, and with true or +1 for 1."""
    text = loose_key(_CLASS_PREFIX.sub("", _spelling(name)))
    return _TRUTH_VALUES.get(text, text)


def _identifier(name: Any) -> str:
    """Also one spelling for all punctuation, which R, SAS and SQL replace in the names of columns."""
    return re.sub(r"\W", "_", _bare_spelling(name))


_LABEL_SPELLINGS = (label_key, _spelling, _bare_spelling)
#: From the strictest to the loosest.
COLUMN_SPELLINGS = (*_LABEL_SPELLINGS, _identifier)


def _positions(labels: Sequence[Any], spell: Callable[[Any], str]) -> dict[str, int]:
    """Each label's position, by spelling. Labels that a spelling confuses are left out."""
    spelt = [spell(label) for label in labels]
    counts = Counter(spelt)
    return {text: position for position, text in enumerate(spelt) if counts[text] == 1}


def find_classes(labels: Sequence[Any], classes: Sequence[Any]) -> list[int | None]:
    """Each label's position among the classes, by the strictest spelling that finds it; else None."""
    found: list[int | None] = [None] * len(labels)
    for spell in _LABEL_SPELLINGS:
        if None in found:
            known = _positions(classes, spell)
            found = [known.get(spell(v)) if k is None else k for v, k in zip(labels, found, strict=True)]
    return found


def find_class(label: Any, classes: Sequence[Any]) -> int | None:
    """`find_classes` for one label."""
    return find_classes([label], classes)[0]


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The positions of those ``wanted`` columns that are among ``names``, in any letter case."""
    exact = {name: position for position, name in enumerate(names)}
    loose = {} if exact.keys() >= set(wanted) else _positions(names, _spelling)
    found = (exact[name] if name in exact else loose.get(_spelling(name)) for name in wanted)
    return list(dict.fromkeys(position for position in found if position is not None))


def natural_key(label: Any) -> tuple[Any, ...]:
    """Sorts as people do: ``no`` before ``Yes``, and ``2`` before ``10``."""
    if not isinstance(label, str):
        return ("", label)
    if re.fullmatch(r"-?\d{1,18}", text := loose_key(label)):
        return ("", int(text))
    parts = re.split(r"(\d{1,18})", _spelling(label))
    return tuple(int(part) if position % 2 else part for position, part in enumerate(parts))


def _shared_length(names: Sequence[str]) -> int:
    """How many characters all the names begin with."""
    return sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False)))


def stems(names: Sequence[str]) -> list[str]:
    """The names less a prefix that all share, such as ``y_``."""
    start = names[0][: _shared_length(names)].rfind("_") + 1 if len(names) > 1 else 0
    endings = [name[start:] for name in names]
    return endings if all(endings) else list(names)


def without_shared_words(columns: Sequence[str]) -> list[str]:
    """``cat`` and ``dog`` for ``is_cat`` and ``is_dog``."""
    words = [re.split(r"(?<=[_.=:])", name) for name in columns]
    while min(map(len, words)) > 1 and len({each[0] for each in words}) == 1:
        words = [each[1:] for each in words]
    return ["".join(each) or name for each, name in zip(words, columns, strict=True)]


def named_by(values: Sequence[Any], columns: Sequence[str]) -> list[Any] | None:
    """Each column's label, if the columns are the labels with one prefix and suffix."""
    folded = [re.sub(r"\W", "_", name.lower()) for name in columns]
    prefix, suffix = _shared_length(folded), _shared_length([name[::-1] for name in folded])
    for spell in COLUMN_SPELLINGS:
        wanted = {spell(value): value for value in values}
        for end in range(suffix + 1) if len(wanted) == len(values) else ():
            for start in range(prefix + 1):
                names = [name[start : len(name) - end] for name in columns]
                spelt = [spell(name) for name in names]
                if len(set(spelt)) == len(spelt) and wanted.keys() <= set(spelt) and all(spelt):
                    pairs = zip(spelt, names, strict=True)
                    return [wanted.get(key, _like(values[0], name)) for key, name in pairs]
    return _named_in_part(values, columns) if 1 < len(columns) == len(values) <= _MOST_IN_PART else None


def _named_in_part(values: Sequence[Any], columns: Sequence[str]) -> list[Any] | None:
    """Each column's label, by some of its words or its initial: ``home%`` for ``Home Win`` or ``H``."""
    own = [set(re.findall(r"[^\W\d_]+", _spelling(name))) for name in columns]
    labels = [set(re.findall(r"[^\W_]+", _spelling(value))) for value in values]
    found = []
    for words in (each - set.intersection(*own) for each in own):
        initials = {word[0] for word in words}
        fits = [k for k, label in enumerate(labels) if words and (words <= label or label == initials)]
        # "spam" is among the words of "not spam", and is its opposite.
        found += fits if len(fits) == 1 and not (labels[fits[0]] - words) & {"not", "non", "no"} else []
    return [values[k] for k in found] if len(set(found)) == len(columns) else None


def _like(example: Any, name: str) -> Any:
    """A column's name as a label of the same type as the others."""
    if isinstance(example, bool):
        return not example
    if not isinstance(example, str) and re.fullmatch(r"-?\d+", label_key(name)):
        return type(example)(label_key(name))
    return name


def class_named_in(column: str, labels: Sequence[Any], target: str | None = None) -> Any:
    """The label that a column such as ``p_fraud`` or ``fraud_score`` is named after, or None.

    ``target`` is the name of the labels' own column, which may stand before the class: ``P_churn1``.
    """
    name = _spelling(column)
    if target:
        name = re.sub(rf"(?<=[\W_]){re.escape(_spelling(target))}[_=]?(?=.)", "class_", name)
    for spell in (_spelling, _identifier):
        if (position := _position_named_in(name, _positions(labels, spell), spell)) is not None:
            return labels[position]
    return None if name == _spelling(column) else class_named_in(column, labels)


def are_opposites(one: str, other: str) -> bool:
    """Whether two names differ only by a negation, as ``p_churn`` and ``p_not_churn`` do."""
    words = [re.findall(r"[^\W_]+", _spelling(name)) for name in (one, other)]
    kept = [[word for word in name if not _NEGATION.search(f"{word}_")] for name in words]
    return kept[0] == kept[1] and abs(len(words[0]) - len(words[1])) == 1


def score_other_things(fitted: str, given: str) -> bool:
    """Whether a name such as ``p_churn`` says what it scores, and the other only names something else."""
    own, other = (
        {word.casefold() for word in re.findall(r"[^\W\d_]+", _CAMEL_CASE.sub("_", name))}
        for name in (fitted, given)
    )
    subjects = [{word for word in words if not _NO_SUBJECT.fullmatch(word)} for words in (own, other)]
    is_shared = any(a.startswith(b) or b.startswith(a) for a in subjects[0] for b in subjects[1])
    return any(re.fullmatch(_SCORE_WORD, word) for word in own) and all(subjects) and not is_shared


def class_hinted_in(column: str, labels: Sequence[Any]) -> Any:
    """The one label among the words of a name such as ``p0`` or ``probNo_v2``. It may be chance."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)", "_", column)
    name = "_" + "_".join(map(_bare_spelling, re.split(r"[\W_]", words))) + "_"
    found = [label for label in labels if f"_{_identifier(label)}_" in name]
    return found[0] if len(found) == 1 else None


def names_contradict(columns: Sequence[str], classes: Sequence[Any]) -> bool:
    """Whether taking the columns in order would give one to a class other than the word in its name."""
    words = [label for label in classes if isinstance(label, str) and not label.isdigit()]
    known = _positions(words, _spelling)
    named = (_position_named_in(_spelling(column), known, _spelling) for column in columns)
    return any(k is not None and words[k] != label for k, label in zip(named, classes, strict=False))


def _endings(name: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a name into what precedes a class, and the class."""
    for stem in (name, name.rstrip(")]"), _SCORE_SUFFIX.sub("", name)):
        for cut in (0, *(found.end() for found in re.finditer(r"[\W_]", stem))):
            head, tail = stem[:cut], label_key(stem[cut:])
            # The 0 of p_0 is a class; that of model_0, score_v2.0 or a bare 0 is not.
            if not tail.lstrip("-").isdigit() or _BEFORE_A_CLASS.search(head):
                yield head, tail


def _position_named_in(name: str, known: dict[str, int], spell: Callable[[Any], str]) -> int | None:
    for head, tail in _endings(name):
        if (position := known.get(spell(tail))) is None:
            continue
        if not _NEGATION.search(head):
            return position
        others = [other for other in known.values() if other != position]
        return others[0] if len(others) == 1 else None
    return None
