"""Recommendations: the meta-model's shortlist, without tuning."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from smartcal.calibrators import Setting, grid_settings, read_pool
from smartcal.display import Block, Paragraph, Shown, Table, printable
from smartcal.doubts import OnDoubt, doubts_about, guesses_about, stop_at_doubts, warn_of_doubts
from smartcal.errors import SmartCalWarning
from smartcal.inputs import Label, Sample, check_choice, check_integer, check_number, read_sample
from smartcal.meta._catalogue import read_meta_model
from smartcal.meta._features import FEATURE_VERSION, meta_features
from smartcal.meta._model import Advice, MetaModel, Query, Ranked, SimilarTask
from smartcal.meta._results import OBJECTIVES
from smartcal.serialisation import PathLike

_UNTRIED = "The meta-model has too few results for it to judge, so it is worth a try."


class _Fields(NamedTuple):
    name: str
    score: float
    params: dict[str, Any]


class Recommendation(_Fields):
    """A setting worth trying. It unpacks as ``name, score, params``.

    Parameters
    ----------
    name : str
        The calibrator, as `make_calibrator` takes it.
    score : float
        The probability that this setting is the best or close to it.
    params : dict
        Its parameters.
    reason : str, default=""
        Why it is recommended, in a sentence.

    Examples
    --------
    >>> name, score, params = Recommendation("beta", 0.8, {"form": "abm"}, "It often wins.")
    >>> name
    'beta'
    """

    reason = ""

    def __new__(cls, name: str, score: float, params: dict[str, Any], reason: str = "") -> Self:
        made = super().__new__(cls, name, score, params)
        made.reason = reason
        return made


class Recommendations(Shown, list[Recommendation]):
    """A list of `Recommendation`, best first, that prints as a table.

    Parameters
    ----------
    settings : iterable of Recommendation, default=()
    meta_model : int, default=None
        From a service, the version of the meta-model that answered. 0 is the shipped one.

    Examples
    --------
    >>> print(Recommendations([Recommendation("beta", 0.8, {"form": "abm"}, "It often wins.")]))
    Calibrator  Parameters  Chance of being near the best
    beta        form=abm                              80%
    <BLANKLINE>
    Why beta? It often wins.
    """

    def __init__(self, settings: Iterable[Recommendation] = (), meta_model: int | None = None) -> None:
        super().__init__(settings)
        self.meta_model = meta_model

    def _blocks(self) -> Iterator[Block]:
        if not self:
            yield Paragraph("No calibrator suits these scores.")
            return
        rows = [
            [printable(name), ", ".join(f"{key}={value}" for key, value in params.items()), f"{score:.0%}"]
            for name, score, params in self
        ]
        yield Table(["Calibrator", "Parameters", "Chance of being near the best"], rows, words=[1])
        yield Paragraph(f"Why {printable(self[0].name)}? {self[0].reason}")
        if self.meta_model is not None:
            shipped = ", the shipped one" * (self.meta_model == 0)
            yield Paragraph(f"The answer came from version {self.meta_model} of the meta-model{shipped}.")


def advise(
    sample: Sample,
    objective: str,
    length: int,
    pool: list[str],
    model: MetaModel,
    classifier: str | None = None,
    *,
    n_similar: int = 0,
    with_identity: bool = False,
    in_order: bool = False,
) -> Advice:
    """The model's advice on checked rows, among the settings of ``pool`` that suit them.

    ``in_order`` admits only settings that keep the order of the classes within a row.
    """
    notes = []
    if objective not in model.objectives:
        notes.append(f"The meta-model knows nothing of {objective}, so the shipped one chose the shortlist.")
        model = read_meta_model()
    elif model.feature_version != FEATURE_VERSION:
        notes.append(
            f"The meta-model knows meta-features of version {model.feature_version} and this release "
            f"computes version {FEATURE_VERSION}, so the shipped one chose the shortlist. Run "
            "`smartcal train` again."
        )
        model = read_meta_model()
    names = {name for name in pool if with_identity or name != "identity"}
    n_rows, n_classes = sample.total_weight, sample.n_classes

    def usable(setting: Setting) -> bool:
        suits = setting.calibrator in names and setting.suits(n_rows, n_classes)
        return suits and (not in_order or setting.make().keeps_order())

    allowed = np.array([usable(s) and s.calibrator in model.known_calibrators for s in model.settings])
    advice = model.advise(Query(meta_features(sample), objective, length, allowed, classifier, n_similar))
    if classifier is not None and classifier not in model.content["classifiers"]:
        known = ", ".join(model.content["classifiers"])
        notes.append(f"The hint classifier={classifier!r} was ignored; the meta-model knows {known}.")
    untried = [
        Ranked(setting, 0.0, _UNTRIED)
        for name in pool
        if name not in model.known_calibrators
        for setting in [setting for setting in grid_settings([name]) if usable(setting)][:1]
    ]
    return Advice(advice.ranked[:length], notes + advice.notes, advice.similar, untried)


def shortlist(
    sample: Sample, metric: str, n: int, pool: list[str] | None = None, meta_model: Any = None
) -> list[Setting]:
    """The first ``n`` settings to try on checked rows, then one of each calibrator new to the model."""
    advice = advise(sample, metric, n, read_pool(pool), read_meta_model(meta_model))
    return [item.setting for item in advice.ranked + advice.untried]


def _advise_user(scores: Any, y: Any, metric: str, length: int, n_similar: int, **options: Any) -> Advice:
    check_choice("metric", metric, OBJECTIVES)
    pool, model = read_pool(options.pop("calibrators", None)), read_meta_model(options.pop("meta_model"))
    classifier, on_doubt = options.pop("classifier"), options.pop("on_doubt")
    check_choice("on_doubt", on_doubt, get_args(OnDoubt))
    sample, schema = read_sample(scores, y, **options)
    guesses = guesses_about(schema, options["classes"])
    doubts = doubts_about(sample, schema, scores, guesses)
    if on_doubt == "raise":
        stop_at_doubts(doubts)
    warn_of_doubts(doubts, stacklevel=3)
    advice = advise(sample, metric, length, pool, model, classifier, n_similar=n_similar, with_identity=True)
    for note in advice.notes:
        warnings.warn(note, SmartCalWarning, stacklevel=3)
    return advice


def recommend(
    scores: ArrayLike,
    y: ArrayLike,
    metric: str = "log_loss",
    top_k: int | None = None,
    threshold: float | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    input_kind: str = "probabilities",
    normalise: bool = False,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    on_doubt: OnDoubt = "raise",
    classifier: str | None = None,
    calibrators: Sequence[str] | None = None,
    meta_model: MetaModel | PathLike | None = None,
) -> Recommendations:
    """Settings worth trying, best first, without tuning any.

    Parameters
    ----------
    scores, y, sample_weight, groups, counts
        As for `SmartCal.fit`.
    metric : str, default="log_loss"
        One of the five losses, or "set_size", "cp_ece" or "uniform_cp_ece".
    top_k : int, default=None
        How many settings, which complement each other. None is 5, or no limit with a ``threshold``.
    threshold : float, default=None
        Gives the settings whose score reaches it, and at least one.
    input_kind, normalise, classes, positive, on_doubt, classifier, calibrators, meta_model
        As for `SmartCal`.

    Returns
    -------
    Recommendations
        A list, which prints as a table.

    Notes
    -----
    **The default meta-model.** A setting's *regret* on a task is log((loss + 0.01) / (best loss + 0.01)). A
    forest of extremely randomised trees learns to predict every setting's regret from a task's meta-features.
    Tasks that share leaves with yours are its neighbours, which `similar_tasks` shows. Those of the named
    ``classifier`` count three times.

    The settings are picked one at a time. Each pick is the setting that most lowers the neighbours' test
    regret when cross-validation chooses among the picks so far. A choice that is not near the best costs 0.05
    extra, and a twentieth of a setting's own regret counts against it. A calibrator gets at most two places,
    plus one for every four places already filled. The fall in expected regret from each pick tells the search
    of `SmartCal` when to stop.

    A setting's ``score`` is the weighted share of the neighbours on which it came within 1%, or 0.005, of the
    choice from all settings. A calibrator with results on under half of the tasks comes last, with a score of
    0.

    **Meta-features** are those of the SmartCal paper's Table 3: sizes, imbalance, entropy, statistics of the
    confidence, accuracy, F1, precision, recall, calibration errors, and four distances between predicted and
    observed classes. There are a dozen more, such as the share of exact zeros. The view ``meta_features``
    lists them. One that a task lacks counts as the median. If one lies outside all known tasks by two
    standard deviations and a margin, the portfolio is used and a warning names it. Having more rows never
    counts as outside. Meta-features have a version. Training leaves out tasks of another version, and a model
    of another version gives way to the shipped one, with a warning.

    **Other meta-models.** The default, ``"regret"``, does best in cross-validation by family. ``"portfolio"``
    is the same knowledge as one fixed list for two classes and one for more, and a search with it leaves out
    ``learned``. ``"paper"`` is the paper's model: for each calibrator, a logistic regression on whether it
    wins.

    **A file from** ``smartcal train`` is JSON with ``"format": "smartcal.meta-model"`` and ``"version": 1``.
    Its large arrays are little-endian numbers, compressed with zlib and written in base 64. It holds the
    names of the data sets and any prior, but no scores or labels. Each past map comes with the mean and
    spread of its scores, and the same sketch of its rows as a calibrator file keeps.

    **Past maps and held-out rows.** A past map knows its own task's labels. So a fit on a table that was in
    training leaves that table's map out of every fold, and says so. The table is recognised in any order, and
    at either end of a longer table. A part of it is not recognised, because a record that allowed that would
    also show who was in the table. So wherever SmartCal holds rows out (for the gain, a rule or sets), it
    uses only past maps that were fitted on 1,000 rows for each class and on ten times your rows, or more. The
    map of all your tasks together usually qualifies. The gain may then understate what the final calibrator
    does. A table with under ten distinct scores cannot be recognised at all, so the same rule holds for its
    map in any fit on as many rows or more.

    Examples
    --------
    >>> import numpy as np
    >>> scores = np.random.default_rng(0).random(500)
    >>> y = np.random.default_rng(1).random(500) < scores**2
    >>> best = recommend(scores, y, top_k=2)[0]
    >>> best.reason
    'It was within 1% of the best on ... most similar past tasks, ...'
    """
    if top_k is not None:
        check_integer("top_k", top_k, 1)
    if threshold is not None:
        check_number("threshold", threshold, 0, 1)
    length = (top_k or 5) if threshold is None else 10_000
    advice = _advise_user(
        scores, y, metric, length, 0, sample_weight=sample_weight, groups=groups, counts=counts,
        input_kind=input_kind, normalise=normalise, classes=classes, positive=positive, on_doubt=on_doubt,
        classifier=classifier, calibrators=calibrators, meta_model=meta_model,
    )  # fmt: skip
    ranked = sorted(advice.ranked + advice.untried, key=lambda item: -item.score)[:length]
    if threshold is not None:
        ranked = ([item for item in ranked if item.score >= threshold] or ranked[:1])[:top_k]
    return Recommendations(
        Recommendation(item.setting.calibrator, item.score, item.setting.params, item.reason)
        for item in ranked
    )


def similar_tasks(
    scores: ArrayLike,
    y: ArrayLike,
    metric: str = "log_loss",
    top_k: int = 5,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    input_kind: str = "probabilities",
    normalise: bool = False,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    on_doubt: OnDoubt = "raise",
    classifier: str | None = None,
    meta_model: MetaModel | PathLike | None = None,
) -> list[SimilarTask]:
    """The knowledge base's tasks that count most in `recommend`, and what won on each.

    Parameters
    ----------
    scores, y, metric, sample_weight, groups, counts
        As for `recommend`.
    top_k : int, default=5
        How many tasks.
    input_kind, normalise, classes, positive, on_doubt, classifier, meta_model
        As for `SmartCal`.

    Returns
    -------
    list of SimilarTask
        Each has ``dataset``, ``classifier``, ``n_calibration``, ``share``, ``winner`` and ``params``. The
        list is empty for the "paper" and "portfolio" models, and for scores unlike any known.

    Examples
    --------
    >>> import numpy as np
    >>> scores = np.random.default_rng(0).random(500)
    >>> y = np.random.default_rng(1).random(500) < scores**2
    >>> len(similar_tasks(scores, y, top_k=3))
    3
    """
    check_integer("top_k", top_k, 1)
    return _advise_user(
        scores, y, metric, 1, top_k, sample_weight=sample_weight, groups=groups, counts=counts,
        input_kind=input_kind, normalise=normalise, classes=classes, positive=positive, on_doubt=on_doubt,
        classifier=classifier, meta_model=meta_model,
    ).similar  # fmt: skip
