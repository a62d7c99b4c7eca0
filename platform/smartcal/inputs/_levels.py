"""The one rule by which a segment value finds its level.

A value is turned into text, a number with no zeros after its last decimal. It then finds the level with

1. the same text, ignoring letter case and the kind and amount of white space; or else
2. the same number, so that 1, "01", "1.00" and true meet, unless two of the column's levels are the same
   number, as "1.1" and "1.10" are, or the text may be another version than the level; or else
3. the same moment, to the second, if it is an ISO date or time. One without a time zone is in UTC.

The SQL and ONNX exports follow these steps with the same `LevelTables`. The Python export holds a copy of
`PORTABLE`, which therefore keeps to the standard library of Python 3.8.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from smartcal.inputs._names import label_key

# Longer codes are matched as text, since a float cannot tell them apart.
NUMBER = r"[+-]?(?:[0-9]{1,15}(?:[.][0-9]{0,30})?|[.][0-9]{1,30})(?:e[+-]?[0-9]{1,2})?"
MOMENT = (
    r"([0-9]{4})-([0-9]{2})-([0-9]{2})"
    r"(?:[t ]([0-9]{2}):([0-9]{2})(?::([0-9]{2})[0-9.]*)? ?(?:z|utc|([+-])([0-9]{2})(?::?([0-9]{2}))?)?)?"
)
_TRUTHS = {"true": 1.0, "false": 0.0}


class LevelTables(NamedTuple):
    """Each level's position, under each step's key."""

    #: By unchanged text, for the levels of an older fit that differ only in case or spacing.
    exact: dict[str, int]
    #: With -1 for a text that is not to find the level of the same number.
    texts: dict[str, int]
    numbers: dict[float, int]
    moments: dict[int, int]


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def plain_value(value: Any) -> Any:
    """A Python number, boolean or text; None if the value is missing."""
    if is_missing(value):
        return None
    kind = type(value).__name__
    if hasattr(value, "isoformat") or kind == "datetime64":
        text = value.isoformat() if hasattr(value, "isoformat") else str(value.astype("datetime64[s]"))
        return re.sub("T00:00:00$", "", text)
    if type(value).__module__ == "numpy" and kind not in ("timedelta64", "ndarray"):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, int):
        return value
    if kind == "Decimal" and value.is_finite() and value == int(value):
        return int(value)
    return float(value) if hasattr(value, "as_integer_ratio") else str(value).strip() or None


def level_key(value: Any) -> str:
    """`label_key`, with one spelling also for True and "true"."""
    text = label_key(value)
    return text.capitalize() if text.lower() in ("true", "false") else text


def folded(text: str) -> str:
    """In one case, with single spaces. A letter stays one letter, so that a table can do the same."""
    letters = text.casefold()
    if len(letters) != len(text):
        letters = "".join(min(letter.casefold(), letter.lower(), letter, key=len) for letter in text)
    return " ".join(letters.split())


def moment(text: str) -> int | None:
    """A count of seconds that is equal for equal moments, from folded text; None if it is no moment."""
    found = re.fullmatch(MOMENT, text)
    if found is None:
        return None
    year, month, day, hour, minute, second, sign, zone_hour, zone_minute = found.groups("0")
    y, m = int(year), int(month)
    days = 367 * y - 7 * (y + (m + 9) // 12) // 4 + 275 * m // 9 + int(day)
    ahead = (60 * int(zone_hour) + int(zone_minute)) * (-1 if sign == "-" else 1)
    return 86400 * days + 3600 * int(hour) + 60 * (int(minute) - ahead) + int(second)


def find_level(value: Any, tables: Sequence[dict[Any, int]]) -> int:
    """A plain value's position, given the `LevelTables`; -1 if it is missing or finds no level."""
    if value is None:
        return -1
    exact, texts, numbers, moments = tables
    spelt = level_key(value)
    text = folded(spelt)
    if spelt in exact or text in texts:
        return exact[spelt] if spelt in exact else texts[text]
    return numbers.get(float(text), -1) if re.fullmatch(NUMBER, text) else moments.get(moment(text), -1)


PORTABLE = (is_missing, plain_value, label_key, level_key, folded, moment, find_level)


def _number_of_level(text: str) -> float | None:
    is_exact_code = re.fullmatch(r"-?[0-9]{1,99}", text) and float(text) == int(text)
    return float(text) if is_exact_code or re.fullmatch(NUMBER, text) else _TRUTHS.get(text)


def _share_a_number(texts: Sequence[str]) -> bool:
    """Whether the spelling of numbers matters among these distinct folded texts."""
    numbers = [number for number in map(_number_of_level, texts) if number is not None]
    return len(set(numbers)) < len(numbers)


def _other_versions(texts: Sequence[str]) -> Iterator[str]:
    """Texts that equal one of these as a number, but may well be another version.

    1.10 may come after any of 1.1 to 1.9, and 1.20 after any of 1.11 to 1.19. Consecutive levels, such as 1.2
    and 1.3, look like versions too. Beside a 1.9, a 1.10 was not padded with a zero, so it is not 1.1.
    """
    versions = [text.split(".") for text in texts if re.fullmatch(r"[0-9]+[.][1-9][0-9]?", text)]
    tens = {(major, int(minor) // 10) for major, minor in versions}
    unpadded = any(ten == 0 for _, ten in tens)
    for major, minor in versions:
        is_consecutive = any([major, str(int(minor) + step)] in versions for step in (-1, 1))
        if len(minor) == 1 and (is_consecutive or (major, int(minor) - 1) in tens):
            yield f"{major}.{minor}0"
        elif minor.endswith("0") and unpadded:
            yield f"{major}.{minor[0]}"


@lru_cache(maxsize=256)
def level_tables(levels: tuple[str, ...]) -> LevelTables:
    """The tables in which values look for these levels."""
    tables, texts = LevelTables({}, {}, {}, {}), [folded(level) for level in levels]
    counts, by_number = Counter(texts), not _share_a_number(texts)
    for code, (level, text) in enumerate(zip(levels, texts, strict=True)):
        if counts[text] > 1:
            tables.exact[level] = code
            continue
        tables.texts[text] = code
        if re.fullmatch(r"-?[0-9]+", text) and (len(text) > 15 or not by_number):
            tables.texts.setdefault(f"{text}.0", code)
        if by_number and (number := _number_of_level(text)) is not None:
            tables.numbers[number] = code
        if (seconds := moment(text)) is not None:
            tables.moments.setdefault(seconds, code)
    for text, code in list(tables.texts.items()):
        # Some systems store an accent apart from its letter.
        for form in ("NFC", "NFD"):
            tables.texts.setdefault(folded(unicodedata.normalize(form, text)), code)
    if by_number:
        tables.texts.update(dict.fromkeys(_other_versions(texts), -1))
    for number, code in [item for item in tables.numbers.items() if item[0] % 1]:
        # A column of float32 shows 1.1 as 1.100000023841858, or the reverse.
        single = np.float32(number)
        if number in (float(single), float(str(single))):
            tables.numbers.setdefault(float(single), code)
            tables.numbers.setdefault(float(str(single)), code)
    for text, number in _TRUTHS.items():
        if (known := tables.numbers.get(number, tables.texts.get(f"{number:g}"))) is not None:
            tables.texts.setdefault(text, known)
        if text in tables.texts and not by_number:
            tables.texts.setdefault(f"{number:g}", tables.texts[text])
            tables.texts.setdefault(f"{number:.1f}", tables.texts[text])
    return tables


def distinct_levels(values: Sequence[Any], known: Sequence[str] = ()) -> tuple[str, ...]:
    """The ``known`` levels, then one for each kind of these plain values that finds none of them.

    A new level is spelt as the first of its values is. Two spellings of a number stay two levels.
    """
    kinds: dict[Any, str] = {}
    for name in (level_key(" ".join(level_key(value).split())) for value in values):
        text = unicodedata.normalize("NFC", folded(name))
        kinds.setdefault(moment(text) or (f"{_TRUTHS[text]:g}" if text in _TRUTHS else text), name)
    tables = level_tables(tuple(known))
    if _share_a_number([folded(name) for name in kinds.values()]):
        tables = tables._replace(numbers={})
    taken = {folded(level) for level in tables.exact}
    new = (name for name in kinds.values() if find_level(name, tables) < 0 and folded(name) not in taken)
    return (*known, *new)


def find_levels(values: Sequence[Any], levels: Sequence[str]) -> list[int]:
    """Each plain value's position among the levels; -1 if it is missing or finds none."""
    tables = level_tables(tuple(levels))
    return [find_level(value, tables) for value in values]
