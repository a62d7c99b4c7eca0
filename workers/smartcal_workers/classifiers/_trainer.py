"""Trains base classifiers on one data set and predicts its held-out rows."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from smartcal.errors import InputError, import_extra
from smartcal.grid import TaskScores
from smartcal.serialisation import stable_seed
from smartcal_workers.classifiers._names import (
    CLEAN,
    DOWNSAMPLED,
    FINETUNE,
    WEIGHTED,
    Classifier,
    Variant,
    parse_classifier,
    parse_variant,
)
from smartcal_workers.classifiers._split import downsample, split_rows
from smartcal_workers.classifiers._tabular import LEARNERS, fit_encoder, fit_learner
from smartcal_workers.sources import Dataset

if TYPE_CHECKING:
    from smartcal_workers.classifiers._backbones import Backbone

# Scores for the given row numbers of the data set, under a variant.
Model = Callable[[np.ndarray, Variant], np.ndarray]


class Trainer:
    """Gives the predictions that a build stores, without Ray or a database.

    It keeps the latest model and the latest backbone's embeddings. To reuse them, make backbones your outer
    loop and variants your inner loop.

    Every random choice follows from the seed and from the names of the data set, classifier and variant. So
    the results do not depend on the order of the calls. Neural classifiers repeat only up to rounding,
    because they compute in bfloat16 where the hardware has it.

    Parameters
    ----------
    dataset : Dataset
    gpu : bool, default=False
        Whether networks should use a GPU. If torch cannot, they run on the CPU with a warning.

    Examples
    --------
    >>> from smartcal_workers.sources import load_dataset
    >>> Trainer(load_dataset("sklearn:iris")).predict("knn", seed=0).test_scores.shape
    (30, 3)
    """

    def __init__(self, dataset: Dataset, *, gpu: bool = False) -> None:
        self.dataset = dataset
        self.device = "cpu"  # where the latest classifier ran
        self._gpu = gpu
        self._model: tuple[object, Model] | None = None
        self._backbone: Backbone | None = None

    def predict(
        self, classifier: str, seed: int = 0, variant: str = CLEAN, train_fraction: float = 1.0
    ) -> TaskScores:
        """Train on (a fraction of) the clean training rows; predict the other rows under ``variant``.

        Parameters
        ----------
        classifier : str
            Such as "knn", "lightgbm@weighted" or "minilm+finetune".
        seed : int, default=0
            Picks the split, and seeds the training.
        variant : str, default="clean"
            A perturbation, such as "typo:0.2".
        train_fraction : float, default=1.0

        Returns
        -------
        TaskScores
            The calibration rows come in random order, so their first n are a random sample.
        """
        dataset, spec, perturbation = self.dataset, parse_classifier(classifier), parse_variant(variant)
        if spec.modality != dataset.modality or not perturbation.suits(dataset.modality):
            raise InputError(
                f"{classifier} ({variant}) does not suit {dataset.name}, which is {dataset.modality}."
            )
        if not 0 < train_fraction <= 1:
            raise InputError(f"train_fraction must be above 0 and at most 1, not {train_fraction}.")
        split = split_rows(dataset, seed)
        key = (classifier, seed, train_fraction)
        if self._model is None or self._model[0] != key:
            train = split.train[: max(2, round(train_fraction * len(split.train)))]
            if spec.balance == DOWNSAMPLED:
                train = downsample(train, dataset.y)
            self._model = key, self._fit(spec, train, stable_seed(dataset.name, classifier, seed))
        scores = self._model[1](np.concatenate([split.calibration, split.test]), perturbation)
        n = len(split.calibration)
        kind = dataset.input_kind or ("probabilities" if spec.learner in LEARNERS else "logits")
        return TaskScores(scores[:n], dataset.y[split.calibration], scores[n:], dataset.y[split.test], kind)

    def _fit(self, spec: Classifier, train: np.ndarray, seed: int) -> Model:
        dataset = self.dataset
        if spec.modality == "predictions":
            return lambda rows, _: dataset.inputs[rows]
        if spec.modality == "tabular":
            return self._fit_on_features(spec, lambda rows, _: dataset.inputs[rows], train, seed)
        for package in ("torch", "transformers", "PIL"):
            import_extra(package, f"The classifier {spec.name}")
        from smartcal_workers.classifiers import _backbones, _language_model, _networks

        device = _networks.choose_device(self._gpu)
        self.device = device.type
        if spec.modality == "tokens":
            return _language_model.load_language_model(dataset, device)
        if spec.backbone is None:
            fit = _networks.fit_fasttext if spec.modality == "text" else _networks.fit_cnn
            return fit(dataset, train, seed, device)
        if spec.learner == FINETUNE:
            return _backbones.load_backbone(spec.backbone, dataset, device).fine_tune(train, seed)
        if self._backbone is None or self._backbone.name != spec.backbone:
            self._backbone = _backbones.load_backbone(spec.backbone, dataset, device)
        return self._fit_on_features(spec, self._backbone.embed, train, seed)

    def _fit_on_features(self, spec: Classifier, features: Model, train: np.ndarray, seed: int) -> Model:
        table = features(train, Variant())
        encode = fit_encoder(table, self.dataset.categorical)
        problem = encode(table), self.dataset.y[train], len(self.dataset.classes), seed
        if spec.learner in LEARNERS:
            predict = fit_learner(spec.learner, *problem, weighted=spec.balance == WEIGHTED)
        else:
            from smartcal_workers.classifiers._networks import fit_linear_head

            predict = fit_linear_head(*problem)
        return lambda rows, variant: predict(encode(features(rows, variant)))
