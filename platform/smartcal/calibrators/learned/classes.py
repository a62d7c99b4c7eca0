"""More than two classes, under a network's prior: the shared link, then a bias and a slope for each class,
then with few rows a kernel.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from smartcal import maps
from smartcal.calibrators._basis import DEEP_OFFSET, Basis, make_basis
from smartcal.calibrators._link import HIGH_OFFSETS, LOW_OFFSETS
from smartcal.calibrators._scaling import smoothed
from smartcal.calibrators.learned.curve import MOST_TRAINED_ROWS, most_kept
from smartcal.calibrators.solver import (
    Features,
    FitContext,
    fit_affine,
    fit_class_weights,
    fit_shared_softmax,
    fit_temperature,
)
from smartcal.inputs import LOG_FLOOR, Array, Scores

_LINK_TERMS = 3 + len(LOW_OFFSETS) + len(HIGH_OFFSETS)
#: The link's terms, and the three of `class_terms`.
N_TERMS = _LINK_TERMS + 3
# Bands of a probability, in each of which the scores and the true classes are counted.
_BANDS = np.array([1e-6, 3e-3, 0.08, 0.45, 0.9, 0.998])
N_FEATURES = 35
N_OUTPUTS = 2 * N_TERMS + 11

# The kernel is for up to this many rows, too few for folds to choose its penalty, and this many classes.
_MOST_KERNEL_ROWS, _MOST_KERNEL_CLASSES = 400, 40
N_CENTRES = 48
# A kernel with a smaller scale would enlarge the file and change nothing.
_LEAST_KERNEL_SCALE = 0.03
# Holds the kernel's own bias at 0, since the stage before it has fitted one.
_NO_BIAS = 1e6


class Hyperparameters(NamedTuple):
    """The prior's means and scales, and what is done to the fitted map."""

    means: Any
    scales: Any
    bias_scale: Any
    slope_scale: Any
    #: The inverse temperature that allows for the coefficients' uncertainty.
    moderation: Any
    #: The weight of the raw scores, and that of the uniform distribution as a pseudo-count.
    kept: Any
    smoothing_rows: Any
    #: The kernel's scale, and the powers in `kernel_scales`.
    kernel_scale: Any
    agreement_power: Any
    variance_power: Any
    #: The inverse temperature before the kernel. The earlier stages have seen the labels, and are too sure.
    kernel_inverse: Any


def log_shares(scores: Scores, weight: Array) -> Array:
    logs = np.log(weight @ scores.proba / weight.sum() + 0.02 / scores.n_classes)
    return logs - logs.mean()


def class_terms(scores: Scores, weight: Array) -> Array:
    """(3, K), without labels: the log of each class's mean score, its mean log, and how often it leads."""
    share, logs = weight / weight.sum(), scores.log_proba
    leads = logs >= logs.max(axis=1, keepdims=True) - 1e-9
    leading = np.log(share / leads.sum(axis=1) @ leads + 1 / weight.sum())
    found = np.array([log_shares(scores, weight), share @ logs, leading])
    return found - found.mean(axis=1, keepdims=True)


def terms(scores: Scores, of_classes: Array) -> Array:
    """(terms, K, n)."""
    link = maps.link_features(scores, LOW_OFFSETS, HIGH_OFFSETS)
    return np.concatenate([link, np.broadcast_to(of_classes[..., None], (len(of_classes), *link.shape[1:]))])


def kernel_basis(scores: Scores, weight: Array) -> tuple[Basis, Array]:
    """The basis, and each feature's mean as a column."""
    basis = make_basis(scores, weight, DEEP_OFFSET, N_CENTRES)
    return basis, (basis.features @ weight / weight.sum())[:, None]


def kernel_scales(prior: Hyperparameters, features: Any, residuals: Any, weight: Any) -> Any:
    """Each feature's prior scale, as a column. Shapes: centred (features, n), (K, n) and (1, n).

    The scale grows with how well the residuals of nearby rows agree.
    """
    squares = features**2 * weight
    together = (((features * weight) @ residuals.mT) ** 2).sum((-1, -2))
    apart = (squares.sum(-2) * (residuals**2).sum(-2)).sum(-1)
    scale = prior.kernel_scale * ((together + 0.1) / (apart + 0.1)) ** prior.agreement_power
    variance = squares.sum(-1) / weight.sum(-1) + 1e-3
    return (scale[..., None] * (50 * variance) ** prior.variance_power[..., None])[..., None]


def has_kernel(context: FitContext) -> bool:
    return bool(context.all_weight.sum() <= _MOST_KERNEL_ROWS and context.n_classes <= _MOST_KERNEL_CLASSES)


def describe(context: FitContext) -> Array:
    """The task's meta-features. The first two are logs of inverse temperatures, for `hyperparameters`.

    The last is `has_kernel`, since without the kernel the earlier stages must do more.
    """
    scores, n, n_classes = context.scores, context.total_weight, context.n_classes
    share, logs, own = context.weight / n, scores.log_proba.T, (context.y, np.arange(len(context)))
    top, observed = logs.max(axis=0), context.class_weight / n
    # The inverse temperature that would spread the classes as a typical classifier does.
    natural = 3.0 / (share @ (top - logs.min(axis=0)) + 1e-4)
    inverse = min(max(fit_temperature(context), 0.02 * natural), 8.0 * natural)
    scaled = Scores.softmax(logs * inverse).proba
    expected, errors = share @ scaled, share @ (logs[own] < top - 1e-9)
    loss, scaled_loss = (-share @ np.log(proba.T[own] + 1e-4) + 0.01 for proba in (scores.proba, scaled))
    noise = share @ (scaled * (1 - scaled)) + 0.1 / n
    zero = logs <= LOG_FLOOR + 1e-6
    confidence = np.exp(top)
    positive = [
        natural,
        inverse,
        n,
        n_classes,
        inverse / natural,
        loss,
        scaled_loss,
        scaled_loss / math.log(n_classes),
    ]
    positive += [1 + n * errors, 1 + n * (share @ zero[own]), share @ scores.entropy + 0.01]
    positive += [0.1 + n * np.mean((expected - observed) ** 2 / noise), n_classes * (observed @ observed)]
    positive += [
        (errors + 1 / n) / (1 - share @ confidence + 1 / n),
        0.01 + share @ (confidence - share @ confidence) ** 2,
    ]
    others = [
        share @ zero.mean(axis=0),
        log_shares(scores, share).std(),
        np.arcsinh(n * (loss - scaled_loss)),
    ]
    logged = np.log(np.abs(np.array(positive)) + 1e-12)
    return np.concatenate([logged, others, _shape(context, scaled), [has_kernel(context)]])


def _shape(context: FitContext, scaled: Array) -> Array:
    """How the scores lie among the bands, and how far the labels are from them there."""
    n, proba, own = context.total_weight, context.scores.proba.T, (context.y, np.arange(len(context)))
    band = np.digitize(proba, _BANDS)
    weight = np.broadcast_to(context.weight, proba.shape).ravel()
    cells, expected, observed = (
        np.bincount(where, each, len(_BANDS) + 1)
        for where, each in (
            (band.ravel(), weight),
            (band.ravel(), weight * proba.ravel()),
            (band[own], context.weight),
        )
    )
    shares, predicted = context.class_weight / n, context.weight @ scaled / n
    entropies = [-part @ np.log(part + 1e-9) / math.log(len(part)) for part in (shares, predicted)]
    return np.concatenate([np.sqrt(cells / cells.sum()), np.log((observed + 1) / (expected + 1)), entropies])


def hyperparameters(xp: Any, outputs: Any, features: Any) -> Hyperparameters:
    """From a network's outputs, in NumPy or torch."""
    natural, inverse = xp.exp(features[..., :1]), xp.exp(features[..., 1:2])
    # The scales among the last eight outputs can fall to 0, as they do in a converted older prior.
    earlier, later, n_earlier = outputs[..., :-8], outputs[..., -8:], N_TERMS - 2
    bounded, later_scales = 4 * xp.tanh(earlier / 4), xp.exp(later[..., 2:5].clip(max=4) - 1)
    means, scales, rest = (
        0.25 * earlier[..., :n_earlier],
        xp.exp(bounded[..., n_earlier:-7] - 1),
        bounded[..., -7:],
    )
    first = (
        (0.7 + means[..., :1]) * inverse
        + 0.1 * rest[..., :1] * natural
        + 0.1 * rest[..., 1:2] * xp.tanh(natural)
    )
    # Terms that are logs of scores are in units of the inverse temperature.
    return Hyperparameters(
        xp.concatenate([first, means[..., 1:], 0.25 * later[..., :1] * inverse, 0.25 * later[..., 1:2]], -1),
        xp.concatenate(
            [
                scales[..., :1] * inverse,
                scales[..., 1:],
                later_scales[..., :1] * inverse,
                later_scales[..., 1:2],
            ],
            -1,
        ),
        xp.exp(rest[..., 2] - 1),
        xp.exp(rest[..., 3] - 1),
        xp.exp(0.05 * rest[..., 4]),
        1 / (1 + xp.exp(2 - 1.5 * rest[..., 5])),
        xp.exp(rest[..., 6] - 2),
        2 * later_scales[..., 2],
        1.5 * xp.tanh(later[..., 5] / 2),
        0.6 * xp.tanh(later[..., 6] / 4),
        xp.exp(0.6 * xp.tanh(later[..., 7] / 4)),
    )


def _scaled(own: maps.Affine, inverse: float) -> maps.Affine:
    """Followed by a temperature, in one step: each further softmax makes an exported query deeper."""
    return maps.Affine(inverse * own.weights, inverse * own.bias, own.feature, inverse * own.inverse)


def _with_kernel(
    context: FitContext,
    shared: list[maps.FittedMap],
    own: maps.Affine,
    prior: Hyperparameters,
    cooling: float,
) -> maps.FittedMap:
    basis, mean = context.shared("learned basis", lambda: kernel_basis(context.scores, context.all_weight))
    scores, features = maps.Chain([*shared, own]).apply(context.scores), basis.features - mean
    residuals = np.eye(context.n_classes)[:, context.y] - scores.proba.T
    scales = kernel_scales(prior, features, residuals, context.weight[None])
    penalty = np.tile(np.append(np.full(len(features), 0.5), _NO_BIAS), (context.n_classes, 1))
    inverse = float(prior.kernel_inverse)
    theta = fit_class_weights(
        context.rescored(scores, "learned"), "kernel", scales * features, penalty, inverse
    )
    base, weights = maps.Chain([*shared, _scaled(own, cooling * inverse)]), cooling * theta[:, :-1] * scales.T
    return basis.correcting(base, weights, -(weights @ mean)[:, 0])


def fit_classes(context: FitContext, prior: Hyperparameters) -> tuple[maps.FittedMap, float]:
    """The map, and about how many coefficients the rows decided."""
    of_classes = context.shared("class terms", lambda: class_terms(context.scores, context.all_weight))
    design = Features.for_softmax(context, "learned", lambda scores: terms(scores, of_classes), N_TERMS)
    theta = fit_shared_softmax(design, prior.means, np.diag(prior.scales**-2.0))
    link = maps.Link(LOW_OFFSETS, HIGH_OFFSETS, theta[:_LINK_TERMS])
    shared = [link, maps.Affine(np.zeros(context.n_classes), theta[_LINK_TERMS:] @ of_classes)]
    own = fit_affine(
        context.rescored(maps.Chain(shared).apply_in_blocks(context.scores), "learned"),
        bias=0.5 / prior.bias_scale**2,
        diagonal=0.5 / prior.slope_scale**2,
        feature="sqrt",
    )
    # The allowance for uncertainty would keep a rare class too high however many rows there are.
    cooling = float(prior.moderation) ** min(1.0, MOST_TRAINED_ROWS / context.total_weight)
    fitted: maps.FittedMap = maps.Chain([*shared, _scaled(own, cooling)])
    information = 0.5 * context.class_weight * (prior.bias_scale**2 + 0.5 * prior.slope_scale**2)
    if has_kernel(context) and prior.kernel_scale > _LEAST_KERNEL_SCALE:
        fitted = _with_kernel(context, shared, own, prior, cooling)
        information += 0.5 * context.class_weight * prior.kernel_scale**2
    excess = context.weight @ context.scores.proba - context.class_weight
    kept = min(float(prior.kept), most_kept(context.class_weight, excess).min())
    mixed = maps.Mixture(np.array([1 - kept, kept]), [fitted, maps.Identity()])
    freedom = 1.0 + float((information / (1 + information)).sum())
    return smoothed(mixed, context, float(prior.smoothing_rows)), freedom
