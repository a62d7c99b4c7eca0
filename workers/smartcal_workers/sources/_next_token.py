"""Turns a text set into the task of predicting each word's first token from the words before it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from smartcal.errors import InputError
from smartcal.serialisation import stable_seed
from smartcal_workers.sources._dataset import MIN_ROWS, Dataset, Source
from smartcal_workers.sources._pretrained import PRETRAINED, loading_pretrained

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MAX_WORDS = 64
_DEFAULT_ROWS = 40_000


def next_token_source(source: Source, classes: int, language_model: str = "distilgpt2") -> Source:
    """Name the task of predicting a text set's next token, among its commonest.

    Parameters
    ----------
    source : Source
        A text set. Its labels are not used.
    classes : int
        How many tokens to choose among.
    language_model : str, default="distilgpt2"
        A causal language model: a short name, a hub name or a folder.

    Returns
    -------
    Source
        A data set of its own, in the text set's family.

    Examples
    --------
    >>> next_token_source(Source("reviews", "reviews.csv"), 1000).name
    'reviews:distilgpt2-next-1000'
    """
    return replace(
        source,
        name=f"{source.name}:{language_model.rstrip('/').rpartition('/')[2]}-next-{classes}",
        family=source.family or source.name,
        next_token=classes,
        language_model=PRETRAINED[language_model][1] if language_model in PRETRAINED else language_model,
    )


def tokenize_words(tokenizer: "PreTrainedTokenizerBase", texts: Iterable[str]) -> list[list[list[int]]]:
    """The tokens of each word of each text, so that a typo in one word moves no other word's tokens."""
    words = [text.split()[:_MAX_WORDS] for text in texts]
    distinct = sorted({word for text in words for word in text})
    encoded = tokenizer([f" {word}" for word in distinct] or [""], add_special_tokens=False)["input_ids"]
    tokens = dict(zip(distinct, encoded, strict=False))
    return [[tokens[word] for word in text] for text in words]


def next_token_dataset(corpus: Dataset, max_rows: int | None) -> Dataset:
    """One row for each word, after a text's first, that starts with one of the commonest tokens."""
    source = corpus.source
    assert source.next_token is not None
    assert source.language_model is not None
    if corpus.modality != "text":
        raise InputError(f"next_token needs a text set, and {source.location} is {corpus.modality}.")
    with loading_pretrained(source.language_model):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(source.language_model, trust_remote_code=False)
    # Whole texts are sampled, since one pass of the model over a text scores all of its rows.
    texts = np.array(sorted(set(corpus.inputs)), object)
    np.random.default_rng(stable_seed("next token", source.name)).shuffle(texts)
    targets = [
        (text, position, word[0])
        for text, words in zip(texts, tokenize_words(tokenizer, texts), strict=True)
        for position, word in enumerate(words)
        if word and any(words[:position])
    ]
    counts = Counter(token for _, _, token in targets)
    if len(counts) < source.next_token or len(targets) < MIN_ROWS:
        raise InputError(
            f"{source.location} has {len(targets)} words to predict, which start with {len(counts)} distinct "
            f"tokens; next_token={source.next_token} needs that many tokens, and {MIN_ROWS} words or more."
        )
    commonest = sorted(counts, key=lambda token: (-counts[token], token))[: source.next_token]
    code = {token: position for position, token in enumerate(commonest)}
    rows = [(text, position, code[token]) for text, position, token in targets if token in code]
    inputs, positions, y = zip(*rows[: max_rows or _DEFAULT_ROWS], strict=True)
    classes = tuple(tokenizer.convert_ids_to_tokens(commonest))
    return Dataset(
        source, "tokens", np.array(inputs, object), np.array(y), classes, positions=np.array(positions)
    )
