"""The evaluation's three pictures."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from smartcal_workers.evaluation._statistics import Ranking

_BLUE, _GREY = "#2563a8", "#9aa3ad"


def draw_winners(wins: pd.Series, beats: pd.DataFrame, metric: str, path: Path) -> None:
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    positions = np.arange(len(wins))
    left.barh(positions, wins, color=_BLUE)
    left.set_yticks(positions, wins.index)
    left.set(xlabel="tasks won", title=f"Winners on {metric}")
    image = right.imshow(beats, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    right.set_xticks(positions, wins.index, rotation=90)
    right.set_title("Share of tasks on which the row beats the column")
    figure.colorbar(image)
    figure.savefig(path, dpi=80)


def draw_top_k(tables: dict[str, pd.DataFrame], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for ax, (metric, table) in zip(
        figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True
    ):
        ax.bar(table.index - 0.2, table["meta-model"], 0.4, color=_BLUE, label="meta-model")
        ax.bar(table.index + 0.2, table["random"], 0.4, color=_GREY, label="random choice")
        ax.set(xlabel="K", ylabel="winner among the first K", ylim=(0, 1), title=metric)
        ax.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=80)


def draw_critical_differences(rankings: dict[str, Ranking], path: Path) -> None:
    """A rank axis for each metric, with a bar under each run of methods that Nemenyi's test cannot part."""
    figure = Figure(figsize=(10, 3.2 * len(rankings)), layout="constrained")
    axes = figure.subplots(len(rankings), squeeze=False)[:, 0]
    for ax, (metric, ranking) in zip(axes, rankings.items(), strict=True):
        ranks, k = ranking.mean_ranks, len(ranking.mean_ranks)
        last_tied = np.searchsorted(ranks, ranks + ranking.critical_difference, side="right") - 1
        runs = [(i, end) for i, end in enumerate(last_tied) if end > i and (i == 0 or end > last_tied[i - 1])]
        for level, (first, last) in enumerate(runs):
            ax.plot(
                [ranks.iloc[first] - 0.04, ranks.iloc[last] + 0.04],
                [-0.4 * (level + 1)] * 2,
                lw=4,
                color=_BLUE,
            )
        for place, (name, rank) in enumerate(ranks.items()):
            on_left = place < k / 2
            depth, edge = (
                -0.4 * len(runs) - 0.8 * (place + 1 if on_left else k - place),
                0.8 if on_left else k + 0.2,
            )
            ax.plot([rank, rank, edge], [0, depth, depth], lw=1, color="0.3", zorder=1)
            ax.text(edge, depth, f" {name}: {rank:.2f} ", ha="right" if on_left else "left", va="center")
        ax.set(xlim=(0.8, k + 0.2), xticks=range(1, k + 1), yticks=[])
        ax.set_ylim(top=0)
        ax.xaxis.tick_top()
        ax.spines[["left", "right", "bottom"]].set_visible(False)
        ax.set_title(f"Mean rank on {metric}; critical difference {ranking.critical_difference:.2f}")
    figure.savefig(path, dpi=80)
