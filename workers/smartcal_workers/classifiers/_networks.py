"""The networks that are trained here: a linear head, a fastText-style model and a small CNN."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from smartcal.errors import SmartCalWarning
from smartcal_workers.classifiers._names import Variant
from smartcal_workers.classifiers._perturbations import read_image, read_text, row_generator
from smartcal_workers.sources import Dataset

_BATCH = 128
_CNN_SIZE = 32
_FASTTEXT_WIDTH = 64
_FASTTEXT_VOCABULARY = 30_000


def choose_device(gpu: bool) -> torch.device:
    if not gpu:
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    cause = "finds no usable GPU or driver" if torch.backends.cuda.is_built() else "is a build without CUDA"
    message = f"This task was granted a GPU but runs on the CPU: torch {torch.__version__} {cause}."
    warnings.warn(message, SmartCalWarning, stacklevel=2)
    return torch.device("cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it; emulated, it is many times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the layers' initialisation and the shuffling, and leave the caller's generator as it was."""
    gpus = [device] if device is not None and device.type == "cuda" else []  # dropout draws there
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def train_network(
    network: nn.Module,
    logits: Callable[[torch.Tensor], torch.Tensor],
    y: np.ndarray,
    epochs: int,
    rate: float,
    batch_size: int = _BATCH,
) -> None:
    """Minimise cross-entropy; ``logits`` maps positions in ``y`` to the network's output."""
    labels = torch.tensor(y, dtype=torch.long)
    per_epoch = math.ceil(len(y) / batch_size)
    epochs = max(epochs, math.ceil(100 / per_epoch))  # small data sets need steps too
    optimiser = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=epochs * per_epoch)
    for _ in range(epochs):
        for batch in torch.randperm(len(y)).tensor_split(per_epoch):
            output = logits(batch).float()
            optimiser.zero_grad()
            nn.functional.cross_entropy(output, labels[batch].to(output.device)).backward()
            optimiser.step()
            schedule.step()
    network.eval().requires_grad_(False)


def in_batches(logits: Callable[[np.ndarray], torch.Tensor], rows: np.ndarray) -> np.ndarray:
    batches = [logits(rows[start : start + _BATCH]) for start in range(0, len(rows), _BATCH)]
    return torch.cat(batches).float().cpu().numpy()


def fit_linear_head(
    x: np.ndarray, y: np.ndarray, n_classes: int, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    inputs = torch.tensor(x, dtype=torch.float32)
    with seeded(seed):
        head = nn.Linear(x.shape[1], n_classes)
        train_network(head, lambda batch: head(inputs[batch]), y, epochs=20, rate=min(0.03, 2 / x.shape[1]))
    return lambda rows: head(torch.tensor(rows, dtype=torch.float32)).numpy()


def _ngrams(text: str) -> list[str]:
    """Words, word pairs and four-letter pieces of words, which survive a typo elsewhere in the word."""
    words = [f"<{word}>" for word in re.findall(r"\w+", text.lower())[:256]]
    pieces = [word[i : i + 4] for word in words if len(word) > 4 for i in range(len(word) - 3)]
    return words + [a + b for a, b in pairwise(words)] + pieces


def fit_fasttext(
    dataset: Dataset, train: np.ndarray, seed: int, device: torch.device
) -> Callable[[np.ndarray, Variant], np.ndarray]:
    """A linear layer on the mean of n-gram embeddings (Joulin et al., Bag of Tricks)."""
    documents = [_ngrams(dataset.inputs[row]) for row in train]
    common = Counter(gram for grams in documents for gram in grams).most_common(_FASTTEXT_VOCABULARY)
    vocabulary = {gram: index for index, (gram, _) in enumerate(common)}

    def look_up(grams: list[str]) -> torch.Tensor:
        return torch.tensor([vocabulary[gram] for gram in grams if gram in vocabulary], dtype=torch.long)

    def embed(bags: list[torch.Tensor]) -> torch.Tensor:
        offsets = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
        return embedding(torch.cat(bags).to(device), offsets.to(device))

    bags = [look_up(grams) for grams in documents]
    with seeded(seed):
        embedding = nn.EmbeddingBag(len(vocabulary) + 1, _FASTTEXT_WIDTH)
        nn.init.uniform_(embedding.weight, -1 / _FASTTEXT_WIDTH, 1 / _FASTTEXT_WIDTH)
        head = nn.Linear(_FASTTEXT_WIDTH, len(dataset.classes))
        network = nn.ModuleList([embedding, head]).to(device)
        train_network(network, lambda batch: head(embed([bags[i] for i in batch])), dataset.y[train], 8, 0.03)

    def logits(rows: np.ndarray, variant: Variant) -> torch.Tensor:
        bags = [look_up(_ngrams(read_text(dataset, row, variant))) for row in rows]
        mean = embed(bags)
        if variant.kind == "embedding_noise":
            # Independent noise on m embeddings is noise of 1 / sqrt(m) the size on their mean.
            noise = [
                row_generator(dataset, row, variant).standard_normal(_FASTTEXT_WIDTH)
                / max(1, len(bag)) ** 0.5
                for row, bag in zip(rows, bags, strict=True)
            ]
            mean = mean + variant.strength * torch.tensor(np.array(noise)).to(mean)
        return head(mean)

    return lambda rows, variant: in_batches(lambda batch: logits(batch, variant), rows)


def fit_cnn(
    dataset: Dataset, train: np.ndarray, seed: int, device: torch.device
) -> Callable[[np.ndarray, Variant], np.ndarray]:
    """Three convolution blocks and a linear layer, on 32 × 32 pixels."""

    def images(rows: np.ndarray, variant: Variant) -> torch.Tensor:
        return torch.from_numpy(np.stack([read_image(dataset, row, variant, _CNN_SIZE) for row in rows]))

    def logits(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16):
            return network((batch - 0.5).to(device, memory_format=torch.channels_last))

    pixels = images(train, Variant())
    with seeded(seed):
        layers: list[nn.Module] = []
        for before, after in pairwise((3, 16, 32, 64)):
            layers += [
                nn.Conv2d(before, after, 3, padding=1),
                nn.MaxPool2d(2),
                nn.BatchNorm2d(after),
                nn.ReLU(),
            ]
        head = nn.Linear(64 * (_CNN_SIZE // 8) ** 2, len(dataset.classes))
        network = nn.Sequential(*layers, nn.Flatten(), head).to(device, memory_format=torch.channels_last)
        train_network(network, lambda batch: logits(pixels[batch]), dataset.y[train], epochs=10, rate=0.005)
    return lambda rows, variant: in_batches(lambda batch: logits(images(batch, variant)), rows)
