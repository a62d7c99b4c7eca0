"""The names of classifiers and variants, and which of them suit which data."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

from smartcal.errors import InputError
from smartcal_workers.classifiers._tabular import DEFAULT_LEARNERS, LEARNERS, takes_weights
from smartcal_workers.sources import PRETRAINED, Modality

CLEAN = "clean"
SAVED = "saved"
FINETUNE = "finetune"
WEIGHTED = "weighted"
DOWNSAMPLED = "downsampled"
_LANGUAGE_MODEL = "language_model"

_FROM_SCRATCH: dict[str, Modality] = {"fasttext": "text", "cnn": "image"}
DEFAULT_CLASSIFIERS: dict[Modality, tuple[str, ...]] = {
    "tabular": DEFAULT_LEARNERS,
    "text": ("fasttext", "minilm", "gpt2"),
    "image": ("cnn", "resnet50", "dinov2"),
    "tokens": (_LANGUAGE_MODEL,),
    "predictions": (SAVED,),
}
# The modality of each perturbation, and the largest strength that means anything.
_PERTURBATIONS: dict[str, tuple[Modality, float]] = {
    "noise": ("image", 10),
    "blur": ("image", 31),
    "dropout": ("image", 1),
    "typo": ("text", 1),
    "embedding_noise": ("text", 10),
}


@dataclass(frozen=True)
class Classifier:
    """A parsed name: a learner, on the raw inputs or as the head of a ``backbone``.

    ``balance`` says how training evens out the classes: "weighted", "downsampled" or not at all.
    """

    name: str
    modality: Modality
    learner: str
    backbone: str | None = None
    balance: str | None = None

    @property
    def needs_torch(self) -> bool:
        return self.modality in ("text", "image", "tokens")


@dataclass(frozen=True)
class Variant:
    """A perturbation of the calibration and test rows, such as ``typo:0.2``, or none."""

    kind: str = CLEAN
    strength: float = 0.0

    @property
    def name(self) -> str:
        return CLEAN if self.kind == CLEAN else f"{self.kind}:{self.strength:g}"

    def suits(self, modality: Modality) -> bool:
        if modality == "tokens":
            return self.kind in (CLEAN, "typo")
        return self.kind == CLEAN or _PERTURBATIONS[self.kind][0] == modality


def default_classifiers(modality: Modality) -> tuple[str, ...]:
    return tuple(name for name in DEFAULT_CLASSIFIERS[modality] if name != "xgboost" or find_spec(name))


def parse_classifier(name: str) -> Classifier:
    """Read a classifier's name, which may end in ``@weighted`` or ``@downsampled``."""
    plain, _, balance = name.rpartition("@")
    if balance not in (WEIGHTED, DOWNSAMPLED):
        return _parse_model(name)
    model = _parse_model(plain)
    if model.learner in (SAVED, _LANGUAGE_MODEL):
        raise InputError(f"{plain} is not trained here, so it cannot be {balance}.")
    if balance == WEIGHTED and not takes_weights(model.learner):
        able = ", ".join(filter(takes_weights, LEARNERS))
        raise InputError(f"{plain} takes no class weights; use {plain}@{DOWNSAMPLED}, or one of {able}.")
    return replace(model, name=name, balance=balance)


def _parse_model(name: str) -> Classifier:
    """Read a learner's name, or ``BACKBONE[+HEAD]`` with a short name, ``text:MODEL`` or ``image:MODEL``."""
    if name in LEARNERS:
        return Classifier(name, "tabular", name)
    if name == SAVED:
        return Classifier(name, "predictions", name)
    if name == _LANGUAGE_MODEL:
        return Classifier(name, "tokens", name)
    if name in _FROM_SCRATCH:
        return Classifier(name, _FROM_SCRATCH[name], name)
    backbone, _, head = name.rpartition("+")
    if head not in (*LEARNERS, FINETUNE):
        backbone, head = name, "linear"
    if backbone in PRETRAINED:
        modality, model = PRETRAINED[backbone]
        return Classifier(name, modality, head, model)
    prefix, _, model = backbone.partition(":")
    if model and prefix in ("text", "image"):
        return Classifier(name, "text" if prefix == "text" else "image", head, model)
    raise InputError(
        f"Unknown classifier {name!r}. Choose from {', '.join([*LEARNERS, *_FROM_SCRATCH, *PRETRAINED])}, "
        "or give a hub name or folder as text:MODEL or image:MODEL. A backbone takes a tabular classifier "
        f"as its head, as in minilm+knn, or is trained whole, as in minilm+{FINETUNE}. A name may end in "
        f"@{WEIGHTED} or @{DOWNSAMPLED}."
    )


def parse_variant(name: str) -> Variant:
    """Read ``clean`` or ``KIND:STRENGTH``."""
    if name == CLEAN:
        return Variant()
    kind, _, number = name.partition(":")
    if kind not in _PERTURBATIONS:
        raise InputError(
            f"Unknown variant {name!r}. Expected {CLEAN} or KIND:STRENGTH, such as typo:0.2, with one of "
            f"{', '.join(_PERTURBATIONS)}."
        )
    most = _PERTURBATIONS[kind][1]
    try:
        strength = float(number)
    except ValueError:
        strength = 0.0
    if not 0 < strength <= most:
        raise InputError(f"The variant {name!r} needs a strength above 0 and up to {most} after the colon.")
    if kind == "blur" and (strength % 2 != 1 or strength < 3):
        raise InputError(f"The variant {name!r} needs an odd kernel size, such as blur:3 or blur:5.")
    return Variant(kind, strength)
