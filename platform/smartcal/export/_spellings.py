"""The characters that `folded` changes, for the targets that cannot call it."""

from collections import defaultdict
from functools import cache

from smartcal.inputs import folded

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))


@cache
def other_cases() -> dict[str, str]:
    """For a folded letter, the others that fold to it."""
    found: dict[str, str] = defaultdict(str)
    for letter in map(chr, range(0x20000)):
        if letter.casefold() != letter and folded(letter) != letter:
            found[folded(letter)] += letter
    return dict(found)
