"""The features of a kernel over the whole row of scores, made without labels."""

import math
from typing import NamedTuple

import numpy as np

from smartcal import maps
from smartcal.inputs import Array, Scores, row_blocks

#: The offset of log(p + offset) that leaves even the smallest probabilities apart.
DEEP_OFFSET = 1e-300
#: The kernel's length scale, in standard deviations of the rows.
LENGTH = 2.0

_CLUSTERED_ROWS = 5_000
# Just under a half, so that rounding in a sum of weights never decides between two rows.
_HALF = 0.4999
# Differences smaller than these are rounding errors.
_LEAST_SPREAD = 1e-6
_LEAST_VARIANCE = 1e-6
# From 0, which keeps each direction's variance, to 1, which makes them equal.
_WHITENING = 0.7
# A centre is too coarse to tell this many rows apart, so that it gives none away.
_LEAST_ROWS = 3


class Basis(NamedTuple):
    offset: float
    middle: Array
    spread: Array
    axes: Array
    centres: Array
    #: Turns the peaks into ``features``, on which a ridge penalty is the kernel's own norm.
    whitening: Array
    features: Array

    def of(self, scores: Scores) -> Array:
        """The (features, n) features of any rows."""
        features = np.empty((len(self.whitening), len(scores)))
        for block in row_blocks(len(scores), scores.n_classes + len(self.centres)):
            values = maps.squashed(maps.log_ratios(scores.take(block), self.offset), self.middle, self.spread)
            features[:, block] = self.whitening @ maps.peaks(self.centres, self.axes @ values)
        return features

    def correcting(self, base: maps.FittedMap, weights: Array, bias: Array) -> maps.Radial:
        """The map that adds these (K, features) ``weights`` and this ``bias`` to the logits of ``base``."""
        place = self.offset, self.middle, self.spread, self.axes, self.centres
        return maps.Radial(base, *place, weights @ self.whitening, bias)


def _middle_and_spread(ratios: Array, weight: Array) -> tuple[Array, Array]:
    def median(values: Array) -> Array:
        if np.ptp(weight):
            return np.quantile(values, _HALF, axis=1, weights=weight, method="inverted_cdf")
        middle = math.ceil(_HALF * len(weight)) - 1
        return np.partition(values, middle, axis=1)[:, middle]

    middle = median(ratios)
    deviation = np.abs(ratios - middle[:, None])
    # Where scores are votes, most rows tie and the median deviation is 0.
    spread = median(deviation) + 0.1 * (deviation @ weight) + _LEAST_SPREAD
    # A median is one row's own score.
    step = 2.0 ** np.floor(np.log2(spread / 4))
    return np.floor(middle / step + _HALF) * step, spread


def _axes(values: Array, weight: Array) -> Array:
    """Partly whitens the rows and gives them a variance of 1: faint directions often hold the errors."""
    centred = values - (values @ weight)[:, None]
    variance, directions = np.linalg.eigh((centred * weight) @ centred.T)
    variance = np.maximum(variance, 0.0) + _LEAST_VARIANCE
    scale = (variance + 1e-3 * variance.mean()) ** (-_WHITENING / 2)
    return (directions * scale) @ directions.T / np.sqrt(variance @ scale**2)


def _projection(position: Array) -> Array:
    """One number for each row, the same only for rows in the same place."""
    return (np.sqrt(np.arange(len(position)) + 2.0) @ position).round(9)


def _cluster(position: Array, weight: Array, n_centres: int) -> Array:
    """A few rounds of weighted k-means, begun at quantiles so that no seed or row order matters."""
    order = np.lexsort((_projection(position), position.max(axis=0).round(9), position.argmax(axis=0)))
    quantiles = (np.arange(n_centres) + _HALF) / n_centres * weight.sum()
    centres = np.unique(
        position.T[order[np.searchsorted(np.cumsum(weight[order]), quantiles)]].round(9), axis=0
    )
    for _ in range(3):
        nearest = _nearest(centres, position)
        mass = np.bincount(nearest, weight)
        totals = np.column_stack([np.bincount(nearest, weight * each) for each in position])
        centres = totals[mass > 0] / mass[mass > 0, None]
    return centres


def _nearest(centres: Array, position: Array) -> Array:
    """Each row's nearest centre. A row's own length is the same for all of them, and is left out."""
    distances = position.T @ (-2 * centres.T)
    # The slope settles ties between centres, which are common when scores are votes.
    distances += (centres**2).sum(axis=1) + 1e-11 * np.arange(len(centres))
    return distances.argmin(axis=1)


def _anonymous(centres: Array, position: Array) -> Array:
    """Each centre rounded to a grid whose cells reach from it to several different rows."""
    distinct = position[:, np.unique(_projection(position), return_index=True)[1]]
    nearest = min(_LEAST_ROWS, distinct.shape[1]) - 1
    radius = np.partition(maps.squared_distances(centres, distinct), nearest, axis=1)[:, [nearest]]
    step = 2.0 ** np.ceil(np.log2(np.maximum(radius, _LEAST_VARIANCE) / len(position)) / 2 - 1e-6)
    return np.unique(np.floor(centres / step + _HALF) * step, axis=0)


def make_basis(scores: Scores, weight: Array, offset: float, n_centres: int) -> Basis:
    """No label is used, so all folds can share one basis."""
    rows = np.random.default_rng(0).permutation(len(scores))[:_CLUSTERED_ROWS]
    ratios, weight = maps.log_ratios(scores.take(rows), offset), weight[rows]
    weight = weight / weight.sum()
    middle, spread = _middle_and_spread(ratios, weight)
    values = maps.squashed(ratios, middle, spread)
    axes = _axes(values, weight) / LENGTH
    position = axes @ values
    centres = _anonymous(_cluster(position, weight, n_centres), position)
    strength, directions = np.linalg.eigh(maps.peaks(centres, centres.T))
    kept = strength > 1e-3
    whitening = (directions[:, kept] / np.sqrt(strength[kept])).T
    basis = Basis(offset, middle, spread, axes, centres, whitening, np.empty(0))
    return basis._replace(features=basis.of(scores))
