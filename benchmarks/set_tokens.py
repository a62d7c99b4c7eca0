"""The 1,000-class tasks of `benchmarks.sets_at_scale`: distilgpt2's next token in the sentences of sst5."""

from functools import lru_cache
from pathlib import Path

import numpy as np

CLASSES, ROWS, CALIBRATION_ROWS = 1000, 30_000, 10_000
TASKS = ("clean", "typos", "sharpened")
_VARIANTS = {"clean": "clean", "typos": "typo:0.2"}


def predict(texts: Path, cache: Path) -> None:
    """Keep the language model's logits in ``cache``; about 45 processor seconds for each variant."""
    from smartcal_workers.classifiers import Trainer
    from smartcal_workers.sources import Source, load_dataset, next_token_source

    trainer = Trainer(load_dataset(next_token_source(Source("sst5", str(texts)), CLASSES), max_rows=ROWS))
    cache.mkdir(parents=True, exist_ok=True)
    for task, variant in _VARIANTS.items():
        scores = trainer.predict("language_model", variant=variant)
        np.savez(
            cache / f"{task}.npz",
            logits=np.concatenate([scores.calibration_scores, scores.test_scores]),
            labels=np.concatenate([scores.calibration_labels, scores.test_labels]),
        )


def shuffled(task: str, cache: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Logits and labels in the seed's order, of which the first `CALIBRATION_ROWS` calibrate."""
    logits, y = _read(task, cache)
    order = np.random.default_rng(seed).permutation(len(y))
    return logits[order], y[order]


@lru_cache(maxsize=1)
def _read(task: str, cache: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(cache / f"{'clean' if task == 'sharpened' else task}.npz") as stored:
        logits, y = stored["logits"], stored["labels"].astype(int)
    if task == "sharpened":
        # Adds the log-likelihood of a noisy sight of the true label, clear in some rows and faint in others,
        # which makes the model about as accurate as the paper's ImageNet networks.
        rng = np.random.default_rng(0)
        clarity = rng.uniform(1.5, 7, (len(y), 1)).astype(np.float32)
        seen = rng.standard_normal(logits.shape, np.float32)
        seen[np.arange(len(y)), y] += clarity[:, 0]
        logits = logits + clarity * seen
    return logits, y
