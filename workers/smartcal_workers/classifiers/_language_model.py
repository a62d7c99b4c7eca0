"""A causal language model's logits for the next token, among a data set's classes."""

from collections.abc import Callable

import numpy as np
import torch
import transformers

from smartcal_workers.classifiers._names import Variant
from smartcal_workers.classifiers._networks import fast_dtype
from smartcal_workers.classifiers._perturbations import read_text
from smartcal_workers.sources import Dataset, loading_pretrained, tokenize_words

_BATCH = 32


def load_language_model(
    dataset: Dataset, device: torch.device
) -> Callable[[np.ndarray, Variant], np.ndarray]:
    """Score the rows of a next-token data set. Typos change the words before, never the word to predict."""
    name, positions = dataset.source.language_model, dataset.positions
    assert name is not None
    assert positions is not None
    with loading_pretrained(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )
    model = model.to(device).eval().requires_grad_(False)
    # Only the classes' rows of the output layer are needed. It stays in float32, since GPT-2's logits lie
    # near -100, where bfloat16 has steps of 0.5.
    tokens = torch.tensor(tokenizer.convert_tokens_to_ids(list(dataset.classes)), device=device)
    output = model.get_output_embeddings()
    weight, bias = output.weight[tokens], None if output.bias is None else output.bias[tokens]
    context = getattr(model.config, "max_position_embeddings", None)
    _, first_rows, text_of = np.unique(dataset.inputs, return_index=True, return_inverse=True)
    known: dict[Variant, np.ndarray] = {}

    def score_all_rows(variant: Variant) -> np.ndarray:
        texts = tokenize_words(tokenizer, (read_text(dataset, row, variant) for row in first_rows))
        ids = [torch.tensor([token for word in words for token in word][:context]) for words in texts]
        logits = np.empty((len(dataset.y), len(tokens)), np.float32)
        by_length = np.argsort([len(text) for text in ids], kind="stable")
        for batch in np.array_split(by_length, -(-len(ids) // _BATCH)):
            # Padding comes last, where a causal model cannot see it.
            padded = torch.nn.utils.rnn.pad_sequence([ids[text] for text in batch], batch_first=True)
            with torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16):
                states = model.base_model(padded.to(device), use_cache=False).last_hidden_state
            for text, text_states in zip(batch, states.float(), strict=True):
                rows = np.flatnonzero(text_of == text)
                ends = np.minimum(np.cumsum([len(word) for word in texts[text]]), len(ids[text]))
                before = text_states[ends[positions[rows] - 1] - 1]
                logits[rows] = torch.nn.functional.linear(before, weight, bias).log_softmax(1).cpu().numpy()
        return logits

    def predict(rows: np.ndarray, variant: Variant) -> np.ndarray:
        if variant not in known:
            known[variant] = score_all_rows(variant)
        return known[variant][rows]

    return predict
