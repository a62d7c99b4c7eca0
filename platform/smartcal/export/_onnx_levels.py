"""The rule of `inputs/_levels.py` in ONNX, whose one tool for text is to test a regular expression."""

from collections import defaultdict
from decimal import Decimal
from functools import partial, reduce
from typing import Any, Protocol

from onnx import TensorProto

from smartcal.export._program import UNDECIDED
from smartcal.export._spellings import SPACES, other_cases
from smartcal.inputs import MOMENT, NUMBER, LevelTables

# Keeps each expression well within the memory that RE2 allows it.
_LEVELS_A_PATTERN = 511
# Two numbers that are written like this are the same float only if they have the same digits.
_PLAIN_NUMBER = r"[+-]?(?:[0-9]*[.]?0*|0*[0-9.]{1,16}0*|[1-9](?:[.][0-9]{0,14}0*)?e.*|[0.]*e.*)"


class Builder(Protocol):
    def add(self, operator: str, *inputs: str, **attributes: Any) -> str: ...

    def integers(self, values: Any) -> str: ...


def _one_of(letters: str) -> str:
    escaped = "".join(c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in letters)
    return escaped if len(letters) == 1 else f"[{escaped}]"


_SPACE = _one_of(SPACES)


def _any_case(text: str) -> str:
    return "".join(f"{_SPACE}+" if c == " " else _one_of(c + other_cases().get(c, "")) for c in text)


def _any_notation(number: float) -> str:
    """The number with any zeros around it, or with one digit before the point and an exponent."""
    if number == 0:
        return "[+-]?[0.]+(?:[eE].*)?"
    size = Decimal(repr(abs(number))).normalize()

    def padded(digits: str) -> str:
        whole, _, fraction = digits.partition(".")
        return f"0*{whole.lstrip('0')}" + (f"[.]{fraction}0*" if fraction else "(?:[.]0*)?")

    mantissa, _, power = f"{size:e}".partition("e")
    exponent = {"+": "[+]?", "-": "-"}[power[0]] + f"0*{power[1:]}" if int(power) else "[+-]?0+"
    return ("-" if number < 0 else "[+]?") + f"(?:{padded(f'{size:f}')}|{padded(mantissa)}[eE]{exponent})"


class _Text:
    """Tests and reads an (n,) tensor of strings. Every result is (n,) booleans or integers."""

    def __init__(self, builder: Builder, name: str) -> None:
        self.add, self.integers, self._name = builder.add, builder.integers, name

    def matches(self, pattern: str) -> str:
        return self.add("RegexFullMatch", self._name, pattern=f"(?s){_SPACE}*(?:{pattern}){_SPACE}*")

    def total(self, weights: list[tuple[str, int]]) -> str:
        """The sum of the weights of the patterns that match."""
        zero = self.integers(0)
        terms = (self.add("Where", self.matches(pattern), self.integers(w), zero) for pattern, w in weights)
        return reduce(partial(self.add, "Add"), terms, zero)

    def code(self, patterns: list[tuple[str, int]]) -> str:
        """1 more than the code of the one pattern that matches, or 0. An expression finds each bit."""
        weights = []
        for start in range(0, len(patterns), _LEVELS_A_PATTERN):
            by_bit: dict[int, list[str]] = defaultdict(list)
            for pattern, code in patterns[start : start + _LEVELS_A_PATTERN]:
                for bit in (2**power for power in range((code + 1).bit_length())):
                    by_bit[bit] += [pattern] * bool((code + 1) & bit)
            weights += [("|".join(some), bit) for bit, some in by_bit.items() if some]
        return self.total(weights)

    def digits(self, *places: tuple[str, int]) -> str:
        """The sum, over the places, of the digit that follows a pattern times a weight."""
        by_bit = {1: "[13579]", 2: "[2367]", 4: "[4567]", 8: "[89]"}
        return self.total([(f"{p}{digit}.*", w * bit) for p, w in places for bit, digit in by_bit.items()])

    def moment(self) -> str:
        """`moment`, for text that is one."""

        def by(operator: str, x: str, number: int) -> str:
            return self.add(operator, x, self.integers(number))

        def date(*weights: tuple[int, int]) -> list[tuple[str, int]]:
            return [(f"[0-9-]{{{place}}}", weight) for place, weight in weights]

        clock = f"[0-9-]{{10}}(?:[tT]|{_SPACE}+)"
        times = zip((0, 1, 3, 4, 6, 7), (36000, 3600, 600, 60, 10, 1), strict=True)
        zone = f"{clock}[0-9:.]+{_SPACE}*"
        year = self.digits(*date((0, 1000), (1, 100), (2, 10), (3, 1)))
        month = self.digits(*date((5, 10), (6, 1)))
        rest = self.digits(*date((8, 864000), (9, 86400)), *((f"{clock}[0-9:]{{{k}}}", w) for k, w in times))
        offset = self.digits(
            *((f"{zone}[+-](?:[0-9]:?){{{k}}}", w) for k, w in enumerate((36000, 3600, 600, 60)))
        )
        leaps = by("Div", by("Mul", self.add("Add", year, by("Div", by("Add", month, 9), 12)), 7), 4)
        days = self.add("Add", by("Mul", year, 367), by("Div", by("Mul", month, 275), 9))
        local = self.add("Add", by("Mul", self.add("Sub", days, leaps), 86400), rest)
        behind = self.matches(f"{zone}-.*")
        return self.add("Where", behind, self.add("Add", local, offset), self.add("Sub", local, offset))


def level_code(tables: LevelTables, builder: Builder, name: str) -> str:
    """(n,) doubles: the position of the level that each string finds, -1 or `UNDECIDED`."""
    text, add, zero = _Text(builder, name), builder.add, builder.integers(0)

    def otherwise(code: str, applies: str, other: str) -> str:
        return add("Where", add("And", add("Equal", code, zero), applies), other, code)

    words = [("".join(map(_one_of, level)), code) for level, code in tables.exact.items()]
    code = text.code(words + [(_any_case(word), code) for word, code in tables.texts.items()])
    if tables.numbers:
        is_number = text.matches(f"(?i:{NUMBER})")
        if versions := [_any_case(word) for word, known in tables.texts.items() if known < 0]:
            is_number = add("And", is_number, add("Not", text.matches("|".join(versions))))
        code = otherwise(
            code, is_number, text.code([(_any_notation(x), k) for x, k in tables.numbers.items()])
        )
        unusual = add("And", is_number, add("Not", text.matches(f"(?i:{_PLAIN_NUMBER})")))
        code = otherwise(code, unusual, builder.integers(UNDECIDED + 1))
    if tables.moments:
        table = {
            "keys_int64s": list(tables.moments),
            "values_int64s": [k + 1 for k in tables.moments.values()],
        }
        found = add("LabelEncoder", text.moment(), domain="ai.onnx.ml", default_int64=0, **table)
        pattern = MOMENT.replace(" ?", f"{_SPACE}*").replace("[t ]", f"(?:t|{_SPACE}+)")
        code = otherwise(code, text.matches(f"(?i:{pattern})"), found)
    return add("Cast", add("Sub", code, builder.integers(1)), to=TensorProto.DOUBLE)
