"""What a doubt says, and which guess of ours each kind rests on."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Literal, get_args

from smartcal.display import Block, Paragraph, Shown
from smartcal.errors import DoubtError, SmartCalWarning

Guess = Literal["class_order", "score_column", "label_column"]
GUESSES: tuple[Guess, ...] = get_args(Guess)

OnDoubt = Literal["raise", "warn"]

Kind = Literal[
    "no signal",
    "reversed",
    "other class order",
    "only 0 and 1",
    "never under one half",
    "falling in every row",
    "labels equal the top class",
    "repeated rows",
    "probabilities as logits",
    "log-probabilities as logits",
    "probabilities as percentages",
    "other scale",
    "tallied weights",
    "stale base rate",
    "fitted rows",
]


class DoubtWarning(SmartCalWarning):
    """The scores or the labels may have been misread.

    Examples
    --------
    >>> issubclass(DoubtWarning, UserWarning)
    True
    """


@dataclass(frozen=True)
class Doubt(Shown):
    """One sign that the scores or the labels were misread, such as scores that belong to the other class.

    Attributes
    ----------
    kind : str
        A fixed name, such as "reversed" or "repeated rows".
    finding : str
        What the rows show.
    cause : str
        The likely cause.
    argument, flag : str
        What to pass, in Python and on the command line. Either is empty where there is nothing to pass.
        The doubt's text names the argument, or else the flag.
    settled : bool
        True if the caller stated how to read the input, so that nothing was guessed. The doubt is then only
        a note.

    Examples
    --------
    >>> print(Doubt("repeated rows", "Rows repeat.", "They may be copies.", "groups=", "--group"))
    Rows repeat. They may be copies. To resolve this, use groups=.
    """

    kind: Kind
    finding: str
    cause: str
    argument: str
    flag: str
    settled: bool = False

    @property
    def stops(self) -> bool:
        """Whether it stops a fit: it is not settled, and is more than a sign of a weak model."""
        return not self.settled and self.kind != "no signal"

    def _blocks(self) -> list[Block]:
        remedy = self.argument or self.flag
        # These arguments mend nothing. They only turn the check off.
        lead = (
            "If the input is right as it is" if re.match("(on_|--on-)?doubt", remedy) else "To resolve this"
        )
        return [Paragraph(f"{self.finding} {self.cause}" + f" {lead}, use {remedy}." * (not self.settled))]

    def for_commands(self) -> "Doubt":
        """The doubt with a text that names its flag, if it has one."""
        return replace(self, argument="") if self.flag else self

    def to_dict(self) -> dict[str, str | bool]:
        """The attributes as JSON values, with the whole text as ``message``."""
        return {**asdict(self), "message": str(self)}


def stop_at_doubts(doubts: Iterable[Doubt]) -> None:
    """Raise `DoubtError` if any of the doubts `stops` a fit.

    Parameters
    ----------
    doubts : iterable of Doubt

    Examples
    --------
    >>> stop_at_doubts([])
    """
    if stopping := [doubt for doubt in doubts if doubt.stops]:
        raise DoubtError(*stopping)


def warn_of_doubts(doubts: Iterable[Doubt], stacklevel: int = 2) -> None:
    """Give a `DoubtWarning` for each doubt that is open, or that contradicts the classes as they were named.

    Parameters
    ----------
    doubts : iterable of Doubt
    stacklevel : int, default=2
        As in `warnings.warn`, counted from the caller.

    Examples
    --------
    >>> warn_of_doubts([])
    """
    for doubt in doubts:
        if not doubt.settled or doubt.kind in ("reversed", "other class order"):
            warnings.warn(str(doubt), DoubtWarning, stacklevel=stacklevel + 1)
