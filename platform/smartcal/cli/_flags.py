"""Turns the library's arguments into flags, in errors and warnings."""

import ast
import re
import shlex
from collections.abc import Iterable

_SAME_NAME = (
    "alpha base_rate budget calibrators classes classifier confidence costs dialect draw fitted_base_rate "
    "folds max_error meta_model metric min_precision min_recall multi_label normalise on_doubt period "
    "positive preserve sets start_from table time time_limit top_k without_segments grades width size dpi"
)
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in _SAME_NAME.split()} | {
    "sample_weight": "--weight",
    "counts": "--count",
    "groups": "--group",
    "segments": "--by",
    "columns": "--column",
    "random_state": "--seed",
    "input_kind": "--kind",
    "blend": "--no-blend",
}
#: Flags that stand for one value of their argument.
_SWITCHES = {"normalise": True, "blend": False, "multi_label": True, "without_segments": True}

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BRACKETS = rf"\{{(?:{_TEXT}): (?:{_TEXT})\}}|\[(?:{_TEXT}|[^]'\"])*\]"
_VALUE = rf"{_TEXT}|{_BRACKETS}|-?\d+(?:\.\d+)?(?:e-?\d+)?|True|False|None"
_NAMES = "|".join(_FLAGS)
_PARTS = (
    # Users' text is in quotation marks, or follows a flag.
    rf"(?<!\w)(?:{_TEXT})|“.*?”|--[a-z-]+ [^\s'\"]+=\S*",
    rf"(?<![^\s(])(?P<name>{_NAMES})(?:=(?P<value>{_VALUE})?|\(\)|(?P<bare>))(?=[,.;:)]*(?:\s|$))",
)


def _as_flag(match: re.Match[str]) -> str:
    name, text = match["name"], match["value"]
    # Without "=", only a name such as base_rate cannot be an ordinary word.
    if name is None or (match["bare"] is not None and ("_" not in name or name in _SWITCHES)):
        return match[0]
    if text is None:
        return _FLAGS[name]
    if text == "[...]":
        return f"{_FLAGS[name]} a,b,..."
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):  # another sketch
        return f"{_FLAGS[name]} {text}"
    if isinstance(value, dict):
        ((score, kind),) = value.items()
        return f"{shlex.quote(f'{score}=' + kind.replace('_', '-'))} in --combine"
    if name == "input_kind":
        return "--predicted COL" if value == "confidence" else f"--kind {value}".replace("_", "-")
    if name in _SWITCHES:
        return _FLAGS[name] if value == _SWITCHES[name] else match[0]
    typed = ",".join(map(str, value)) if isinstance(value, list) else "none" if value is None else str(value)
    return f"{_FLAGS[name]} {shlex.quote(typed) if typed.isprintable() else text}"


def with_flags(message: str, typed: Iterable[str] = ()) -> str:
    """The message as the command line words it. What the user ``typed``, such as a path, stays as it is."""
    kept = [re.escape(text) for text in typed if re.search(rf"(?<![^\s(])(?:{_NAMES})(?![\w/-])", text)]
    return re.sub("|".join([*(rf"{text}(?![\w=])" for text in kept), *_PARTS]), _as_flag, message)
