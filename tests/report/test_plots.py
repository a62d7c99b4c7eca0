import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from benchmarks.gain import World
from smartcal import InputError, make_calibrator
from smartcal.report import plot_calibration_map, plot_reliability


@pytest.fixture
def ax():
    return Figure().subplots()


def draw(world):
    return world.draw(np.random.default_rng(0))


def row_counts(ax):
    return [int(text.get_text()) for text in ax.child_axes[0].get_xticklabels()]


def test_points_bands_and_counts(ax):
    scores, y = draw(World(2, 2))
    assert plot_reliability(y, scores, ax=ax, n_bins=10) is ax
    frequency, predicted = calibration_curve(y, scores[:, 1], n_bins=10)
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [predicted, frequency])
    counts = np.histogram(scores[:, 1], 10, (0, 1))[0]
    assert row_counts(ax) == counts.tolist()
    band = ax.collections[0].get_paths()[0].vertices
    edges = band[np.isclose(band[:, 0], predicted[3]), 1]
    wilson = binomtest(round(frequency[3] * counts[3]), counts[3]).proportion_ci(method="wilson")
    assert (edges.min(), edges.max()) == pytest.approx(wilson, abs=1e-4)


@pytest.mark.parametrize("rare_first", [False, True])
def test_a_rare_event_gets_log_axes_and_equal_counts(ax, rare_first):
    scores, y = draw(World(2, 2, n_rows=5000, rare=True))
    plot_reliability(*((1 - y, scores[:, ::-1]) if rare_first else (y, scores)), ax=ax)
    frequency, predicted = calibration_curve(y, scores[:, 1], n_bins=10, strategy="quantile")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    np.testing.assert_allclose(ax.lines[1].get_xydata()[-3:].T, [predicted[-3:], frequency[-3:]], rtol=0.01)


def test_low_probabilities_fill_the_diagram_though_the_event_is_not_rare(ax):
    rng = np.random.default_rng(0)
    scores = np.r_[rng.uniform(0.02, 0.19, 4999), 0.9]
    plot_reliability(
        np.where(rng.random(5000) < scores, "churned", "stayed"), 1 - scores, of_class="churned", ax=ax
    )
    assert ax.get_xscale() == "linear" and ax.get_xlim()[1] < 0.3 and "churned" in ax.get_xlabel()
    assert len(ax.lines[1].get_xdata()) == 9
    assert sum(row_counts(ax)) == 5000


def test_a_thin_bin_is_hollow_and_off_the_line(ax):
    scores = np.r_[np.full(200, 0.15), np.full(200, 0.35), np.full(12, 0.95)]
    plot_reliability(np.arange(412) % 4 == 0, scores, ax=ax, n_bins=10)
    line, thin = ax.lines[1:]
    assert line.get_xdata() == pytest.approx([0.15, 0.35]) and thin.get_xdata() == pytest.approx([0.95])
    assert thin.get_markerfacecolor() == "white" and thin.get_linestyle() == "None"


def test_the_top_bin_of_a_rare_event_is_split_and_every_event_is_counted(ax):
    scores, y = draw(World(2, 1, n_rows=20_000, rare=True))
    plot_reliability(y, scores, ax=ax)
    assert ax.lines[1].get_xdata().max() > np.quantile(scores[:, 1], 0.99)
    assert sum(int(text.get_text()) for text in ax.texts[:-1]) == y.sum()


def test_one_class_with_a_name_that_looks_like_mathematics(ax):
    scores, y = draw(World(3, 1))
    names = np.array(["a", "$x_$", "c"])
    plot_reliability(names[y], scores, classes=names, of_class="$x_$", n_bins=5, ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), calibration_curve(y == 1, scores[:, 1])[0])
    ax.figure.savefig(io.BytesIO())
    assert "$x_$" in ax.get_xlabel()
    with pytest.raises(InputError, match="of_class must be one of"):
        plot_reliability(y, scores, of_class="b", ax=ax)


@pytest.mark.parametrize("score", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("events", [0, 1, 100])
def test_constant_scores(ax, score, events):
    plot_reliability(np.arange(200) < events, np.full(200, score), ax=ax)
    ax.figure.savefig(io.BytesIO(), format="svg")
    (drawn,) = np.concatenate([line.get_xdata() for line in ax.lines[1:]])
    assert ax.get_xlim()[0] <= drawn <= ax.get_xlim()[1] and drawn == pytest.approx(score, abs=0.005)


def test_the_map_is_the_calibrators_own(ax):
    scores, y = draw(World(2, 2))
    fitted = make_calibrator("beta").fit(scores, y)
    raw, calibrated = plot_calibration_map(fitted, scores, ax=ax).lines[1].get_xydata().T
    np.testing.assert_allclose(calibrated, fitted.predict_proba(raw)[:, 1])


def test_a_guessed_order_that_runs_against_the_labels_is_refused():
    rng = np.random.default_rng(0)
    p_bad = rng.random(500)
    y, proba = np.where(rng.random(500) < p_bad, "bad", "good"), np.column_stack([1 - p_bad, p_bad])
    with pytest.raises(InputError, match="classes="):
        plot_reliability(y, proba, ax=Figure().subplots())
    assert plot_reliability(y, proba, classes=["good", "bad"], ax=Figure().subplots()).lines
