"""The held-out predictions that `benchmarks.sets` works on, trained once and kept on disk."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smartcal_workers.classifiers import Trainer
from smartcal_workers.sources import load_dataset


class Model(NamedTuple):
    file: str
    classifier: str = "saved"
    variant: str = "clean"
    train_fraction: float = 1.0

    @property
    def name(self) -> str:
        stem = Path(self.file).stem
        return stem if self.classifier == "saved" else f"{stem} {self.classifier} {self.variant}"


CLINC, CIFAR = "text/clinc150.parquet", "image/cifar100.parquet"
NETWORKS = ("resnet20", "vgg19", "repvgg_a2", "densenet_bc100", "wrn16_4")
VARIANTS = ("clean", "embedding_noise:0.05", "embedding_noise:0.1", "typo:0.2", "typo:0.5")
COMPARED = [Model(f"predictions/cifar100_{network}.npz") for network in NETWORKS] + [
    Model(CLINC, "minilm", variant) for variant in VARIANTS
]
# For each data set, a head on a pretrained backbone and then a network trained from scratch.
PRETRAINING = [
    Model(file, classifier, train_fraction=fraction)
    for file, classifier in [(CLINC, "minilm"), (CLINC, "fasttext"), (CIFAR, "resnet50"), (CIFAR, "cnn")]
    for fraction in (0.1, 0.2, 0.4, 0.8)
]


def held_out(model: Model, data: Path, cache: Path) -> tuple[np.ndarray, np.ndarray, str]:
    """Scores, labels and input kind of the rows that the model was not trained on."""
    path = cache / f"{model.name} {model.train_fraction}.npz".replace(" ", "_").replace(":", "_")
    if not path.exists():
        task = _trainer(data / model.file).predict(model.classifier, 0, model.variant, model.train_fraction)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(
            path,
            scores=np.concatenate([task.calibration_scores, task.test_scores]),
            y=np.concatenate([task.calibration_labels, task.test_labels]),
            kind=task.input_kind,
        )
    with np.load(path) as stored:
        return stored["scores"], stored["y"], str(stored["kind"])


@lru_cache(maxsize=1)
def _trainer(path: Path) -> Trainer:
    return Trainer(load_dataset(path, image_size=64))
