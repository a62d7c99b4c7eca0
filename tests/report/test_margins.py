"""What a plot draws above its axes stays inside its picture."""

import numpy as np

from smartcal.display import Plot
from smartcal.report import _page, plot_reliability


def test_two_lines_of_row_counts_are_not_cut_off():
    rng, drawn = np.random.default_rng(0), []
    scores = rng.random(20_000)
    y = rng.random(20_000) < scores
    _page._image(Plot("", lambda ax: drawn.append(plot_reliability(y, scores, ax=ax))))
    [ax] = drawn
    counts = ax.child_axes[0].get_xticklabels()
    assert any("\n" in count.get_text() for count in counts)
    ax.figure.draw_without_rendering()
    assert max(count.get_window_extent().y1 for count in counts) <= ax.figure.bbox.y1
