"""Finds the token at which a language model's answer gives its verdict.

In prose a class may stand in passing, as the article "A", "no doubt" and "step 1" do. So a class counts only
where the text shows that it is the verdict, and an answer that does not show this has none.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

ClassOf = Callable[[str], int | None]

# How tokenizers write a space and a line break.
_SPACES = str.maketrans("▁ĠĊ", "  \n")
_THOUGHTS = re.compile(r"(?s).*</think(ing)?>")
_OPENS_THOUGHTS = re.compile(r"<think(ing)?>")
_TAG = re.compile(r"<[^<>\s]{1,40}>")
_WORD = re.compile(r"(?:(?<![\w-])[-−](?=\d))?[^\W_]+(?:(?:['’_-]|(?<=\d)[.,](?=\d))[^\W_]+)*")
_CUE = re.compile(
    r"((answer|verdict|label|decision|conclusion|judge?ment|rating|score|grade|choice|result)"
    r"[^\w\n]*([:=>\]]|\bis)|\[\[|\\boxed)[\W_]*$",
    re.I,
)
# "I don't think the answer is" and "the reference answer is" do not announce the model's own verdict.
_DISOWNED = re.compile(
    r"(\b(not|never|if|whether|unless|suppose|reference|gold)|n['’]t)"
    r"([ _](?!(so|but|and|thus|hence|therefore)\b)[^\W_]+)+[\W_]*$",
    re.I,
)
# Unlike "Final score:", "Fluency score:" may be one of several, and does not take an earlier one back.
_ONE_OF_SEVERAL = re.compile(r"(?<![^\W_])(?!(final|overall|my|the)[ _])[^\W_]+[ _][^\W_]+[\W_]*$", re.I)
# In "Safe? No" and {"correct": false} the class is the question.
_IS_ASKED = re.compile(r"""[*_"'`\s]*(\?|[:=][\W_]*(yes|no|true|false|[01](\.\d+)?)\b(?! \w))""", re.I)
_STARTS_A_SENTENCE = re.compile(r"(\n|[.!?]\s|\b(so|therefore|thus|hence),)[\W_]*$", re.I)
_ENDS_A_CLAUSE = re.compile(r"[ \t*_\"'`]*($|[\n.,;:!()\]}—–]|-\s|/\s*\d|(because|since|out of|stars?)\b)")
_TOP_OF_A_SCALE = re.compile(r"\d\s*(/|out of)\s*$")
_NAMES_ITS_SCALE = re.compile(r"\s*(?:/|out of)\s*(\d+)")
# Classes that are also among the commonest English words.
_ORDINARY = ("a", "no", "i")
_LOOK_BACK, _FEW_WORDS, _LONGEST_CLASS = 40, 3, 4


class _Mention(NamedTuple):
    """A class's name, from the word ``first`` up to the word ``stop`` of the text."""

    position: int
    first: int
    stop: int


def verdict_step(tokens: Sequence[str], begun_by: ClassOf, spelt_by: ClassOf) -> int | None:
    """The position of the token that begins the verdict, or None if that is unclear.

    ``begun_by`` gives the class that a text spells or begins, and ``spelt_by`` the one that it spells whole.
    """
    if len(tokens) == 1 and len(tokens[0].split()) < 2:
        return 0
    text, ends = "".join(tokens).translate(_SPACES), list(accumulate(map(len, tokens)))
    plain = _TAG.sub(lambda tag: "\n" * len(tag[0]), text)
    thoughts = _THOUGHTS.match(text)
    if _OPENS_THOUGHTS.search(text, thoughts.end() if thoughts else 0):
        return None  # a limit on the tokens ended the answer before its verdict
    if not (words := list(_WORD.finditer(plain, thoughts.end() if thoughts else 0))):
        return None if thoughts else 0
    whole, at = plain[words[0].start() : words[-1].end()], bisect_right(ends, words[0].start())
    if len(words) == 1 or (len(words) <= _LONGEST_CLASS and begun_by(whole) is not None):
        # A limit on the tokens may have cut the class short. But the token 1 of 10 is not the class 1.
        is_other = begun_by(whole) is not None or not whole.isalpha()
        return None if is_other and begun_by(tokens[at]) != begun_by(whole) else at
    if (found := _verdict(text, plain, words, spelt_by)) is None:
        return None
    # 4/10 is not the class 4 of a scale that has no 10.
    if (top := _NAMES_ITS_SCALE.match(plain, words[found.stop - 1].end())) and spelt_by(top[1]) is None:
        return None
    at = bisect_right(ends, words[found.first].start())
    return at if begun_by(tokens[at]) == found.position else None


def _mentions(plain: str, words: list[re.Match[str]], spelt_by: ClassOf) -> Iterator[_Mention]:
    """The longest name wins, so "not relevant" is no mention of "relevant"."""
    stop = 0
    for first, word in enumerate(words):
        for last in range(min(first + _LONGEST_CLASS, len(words)), first, -1) if first >= stop else ():
            if (position := spelt_by(plain[word.start() : words[last - 1].end()])) is not None:
                yield _Mention(position, first, stop := last)
                break


def _verdict(text: str, plain: str, words: list[re.Match[str]], spelt_by: ClassOf) -> _Mention | None:
    def follows(pattern: re.Pattern[str], mention: _Mention, within: str = plain) -> bool:
        start = words[mention.first].start()
        return bool(pattern.search(within, max(start - _LOOK_BACK, 0), start))

    def ends_a_clause(mention: _Mention) -> bool:
        return bool(_ENDS_A_CLAUSE.match(plain, words[mention.stop - 1].end()))

    def is_asked(mention: _Mention) -> bool:
        name = words[mention.stop - 1]
        return len(name[0]) > 1 and bool(_IS_ASKED.match(plain, name.end()))

    def begins_a_pair(mention: _Mention) -> bool:
        """As in "A, B" and "3 - 4"."""
        return any(
            other.first == mention.stop
            and plain[words[mention.stop - 1].end() : words[other.first].start()].strip(" ")
            in (",", "-", "–")
            and ends_a_clause(other)
            for other in mentions
        )

    mentions = [
        each
        for each in _mentions(plain, words, spelt_by)
        if (
            ends_a_clause(each) or words[each.first][0].lower() not in _ORDINARY or each.stop > each.first + 1
        )
        and not follows(_TOP_OF_A_SCALE, each)
        and not is_asked(each)
    ]
    if not mentions:
        return None
    opening, closing = mentions[0], mentions[-1]
    claims = [each for each in mentions if ends_a_clause(each) and follows(_CUE, each, text)]
    claims = [each for each in claims if not follows(_DISOWNED, each) and not begins_a_pair(each)]
    is_last = closing.stop == len(words) and ends_a_clause(closing)
    if is_last and closing in claims and not follows(_ONE_OF_SEVERAL, closing):
        return closing
    if is_last and follows(_STARTS_A_SENTENCE, closing):
        claims.append(closing)
    is_alone = all(each.position == opening.position for each in mentions)
    if opening.first == 0 and (ends_a_clause(opening) or len(words) <= _FEW_WORDS):
        # "1." and "A)" may begin a list, and any other opening may be taken back.
        begins_list = not is_alone and len(words[0][0]) == 1
        claims = [opening, *claims] if is_alone or (claims and not begins_list) else claims
    return claims[0] if len({each.position for each in claims}) == 1 else None
