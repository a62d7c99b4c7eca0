"""The page of ``smartcal kb report``. It reads only what an analyst may."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smartcal.display import Block, Cell, Heading, Headline, Paragraph, Table, counted, printable, quoted
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal_kb import Store

_LOSSES = {
    "log_loss": "log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "confidence_ece": "confidence ECE",
    "mce": "MCE",
    "set_size": "set size",
    "cp_ece": "CP-ECE",
    "uniform_cp_ece": "uniform CP-ECE",
}
_SIZES = {100: "Up to 100", 500: "101 to 500", 2_500: "501 to 2,500", np.inf: "Over 2,500"}
_MOST_ROWS, _MOST_BUILDS, _LONGEST_TEXT = 50, 20, 300
_BEST_SHOWN = 3
_FEW_DATASETS = 20
# Where `ray job submit` unpacks its upload. The path is long enough to crowd out an error's cause.
_JOB_FOLDER = re.compile(r"/\S*/working_dir_files/[^/]+/")


def describe(store: "Store", metric: str) -> list[Block]:
    """What the knowledge base holds, with the calibrators judged by one loss."""
    if metric not in _LOSSES:
        raise InputError(f"--metric must be one of {', '.join(_LOSSES)}; got {metric!r}.")

    board = _frame(
        store, f"SELECT * FROM leaderboard WHERE metric = '{metric}' ORDER BY mean_rank, calibrator"
    )
    # One row for each task and calibrator. No view has the ranks, which allow for settings that may not win.
    entries = _frame(
        store,
        f"""SELECT w.task_id, d.name AS dataset, t.classifier, t.n_calibration, t.shipped, s.calibrator,
            w.won, w.test_rank, w.test AS value
        FROM standings w JOIN settings s ON s.id = w.setting_id JOIN tasks t ON t.id = w.task_id
        JOIN datasets d ON d.id = t.dataset_id WHERE w.metric = '{metric}'""",
    ).astype({"shipped": bool, "won": bool, "value": float})
    raw = entries[entries["calibrator"] == "identity"].set_index("task_id")["value"]
    entries["raw"] = entries["task_id"].map(raw)
    entries["change"] = entries["value"] / entries["raw"].where(entries["raw"] > 0) - 1
    loss, own = _LOSSES[metric], entries[~entries["shipped"]]
    blocks: list[Block] = [_summary(store, board, entries, loss)]
    if len(board):
        blocks += [*_leaderboard(board, entries, loss), *_own_tasks(own, loss), *_who_wins(entries, loss)]
    written = Paragraph(
        f"Written on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC, from {store.label}.", look="help"
    )
    return [*blocks, *_builds(store), *_failures(store), written]


def _frame(store: "Store", query: str) -> pd.DataFrame:
    columns, rows = store.query(query)
    return pd.DataFrame(rows, columns=columns)


def _summary(store: "Store", board: pd.DataFrame, entries: pd.DataFrame, loss: str) -> Headline:
    listed, status = store.datasets(), store.status()
    n_own, n_datasets = sum(each.own_tasks for each in listed), sum(each.tasks > 0 for each in listed)
    held = (
        f"The knowledge base holds {counted(status['tasks'], 'task')} from {counted(n_datasets, 'data set')}."
        " A task is one classifier's scores on one split of a data set."
    )
    findings = []
    if status["tasks"]:
        findings.append(f"Your own tasks: {n_own:,}. Shipped with SmartCal: {status['tasks'] - n_own:,}.")
    if len(own := entries[~entries["shipped"]]) and n_own < status["tasks"]:
        whose = counted(own["dataset"].nunique(), "data set")
        findings.append(f"Best mean ranks on your own {whose} alone: {_listed(_best_ranks(own))}.")
    if 0 < (n_ranked := entries["dataset"].nunique()) < _FEW_DATASETS:
        findings.append(
            f"The ranks rest on only {counted(n_ranked, 'data set')}, so they owe much to chance."
        )
    if status["failures"]:
        findings.append(f"Failures: {status['failures']:,}. They are listed at the end.")
    if board.empty:
        findings.append("To add tasks, run “smartcal kb seed”, “smartcal kb add” or “smartcal build”.")
        return Headline(f"No task has results on {loss}", held, findings, id="summary")
    title = f"The calibrator {quoted(board['calibrator'].iloc[0])} ranks best on {loss}"
    return Headline(title, held, findings, id="summary")


def _change(changes: pd.Series) -> Cell:
    """The median, since a raw loss may be infinite or next to 0."""
    if not len(changes := changes.dropna()):
        return Cell("n/a")
    median = round(float(changes.median()), 3)
    return Cell(f"{median:+.1%}", look="better" if median < 0 else "worse") if median else Cell("0.0%")


def _leaderboard(board: pd.DataFrame, entries: pd.DataFrame, loss: str) -> Iterator[Block]:
    yield Heading("Leaderboard")
    yield Paragraph(
        f"On each task, the calibrators are ranked by their {loss} on the test rows, and 1 is best. Each "
        "uses the parameters that did best in cross-validation. A calibrator gets an average rank on tasks "
        "where it was not run, so a few lucky tasks cannot put it on top. It wins a task by being the best "
        "of all in cross-validation. The last two columns compare it with the uncalibrated scores, which "
        "are listed as identity.",
        look="help",
    )
    changes, rows = entries.groupby("calibrator")["change"], []
    for row in board.itertuples():
        own = changes.get_group(row.calibrator).dropna()
        harmed = f"{(own > 0.02).mean():.0%}" if len(own) else "n/a"
        figures = f"{row.mean_rank:.1f}", f"{row.tasks:,}", f"{row.wins:,}"
        rows.append([printable(row.calibrator), *figures, _change(own), harmed])
    header = ["Calibrator", "Mean rank", "Tasks", "Wins", f"Median change in {loss}", "Tasks over 2% worse"]
    yield Table(header, rows, "leaderboard")


def _best_ranks(entries: pd.DataFrame) -> pd.Series:
    """The top of the leaderboard of these tasks, by the rule of the view ``leaderboard``."""
    ranks = entries.groupby("calibrator")["test_rank"].agg(["sum", "size"])
    most = ranks["size"].max()
    means = (ranks["sum"] + (most - ranks["size"]) * entries["test_rank"].mean()) / most
    return means.sort_values(kind="stable")[:_BEST_SHOWN]


def _listed(ranks: pd.Series) -> str:
    return ", ".join(f"{printable(name)} {rank:.1f}" for name, rank in ranks.items())


def _left_out(n_rows: int, noun: str, view: str, most: int = _MOST_ROWS) -> Iterator[Block]:
    if n_rows > most:
        yield Paragraph(
            f"Not shown: {counted(n_rows - most, noun)}. Query the view {view} with “smartcal sql”."
        )


def _who_wins(entries: pd.DataFrame, loss: str) -> Iterator[Block]:
    def table(what: str, groups: list[tuple[str, pd.DataFrame]], id: str) -> Table:
        rows = []
        for name, group in groups:
            ranks = _best_ranks(group)
            change = _change(group.loc[group["calibrator"] == ranks.index[0], "change"])
            rows.append([printable(name), f"{group['task_id'].nunique():,}", _listed(ranks), change])
        return Table([what, "Tasks", "Best mean ranks", f"Median change in {loss}"], rows, id, [2])

    yield Heading("Who wins, by classifier")
    yield Paragraph(
        "Each row gives the three best calibrators on its tasks. The last column compares the best of them "
        "with the uncalibrated scores. Classifiers that you have used come first. “saved” stands for scores "
        "that were added without a classifier's name.",
        look="help",
    )
    groups = sorted(entries.groupby("classifier"), key=lambda group: group[1]["shipped"].all())
    yield table("Classifier", groups[:_MOST_ROWS], "by-classifier")
    yield from _left_out(len(groups), "classifier", "best_settings")
    yield Heading("Who wins, by size")
    sizes = pd.cut(entries["n_calibration"], [0, *_SIZES], labels=list(_SIZES.values()))
    yield table("Calibration rows", list(entries.groupby(sizes, observed=True)), "by-size")


def _own_tasks(entries: pd.DataFrame, loss: str) -> Iterator[Block]:
    yield Heading("Your own tasks")
    own = entries[entries["won"]].sort_values("task_id", ascending=False)
    if own.empty:
        yield Paragraph("There are none yet. “smartcal kb add” and “smartcal build” add them.")
        return
    yield Paragraph(
        f"The newest come first. Cross-validation chose the winner, and each {loss} is on the test rows. "
        "The winner is one calibrator; a fit by SmartCal blends several.",
        look="help",
    )
    rows = [
        [
            printable(row.dataset),
            printable(row.classifier),
            f"{row.n_calibration:,}",
            *("n/a" if np.isnan(value) else f"{value:.4f}" for value in (row.raw, row.value)),
            _change(pd.Series([row.change])),
            printable(row.calibrator),
        ]
        for row in own[:_MOST_ROWS].itertuples()
    ]
    header = ["Data set", "Classifier", "Calibration rows", f"Raw {loss}", "Calibrated", "Change", "Winner"]
    yield Table(header, rows, "own-tasks", [1, 6])
    yield from _left_out(len(own), "older task", "winners")


def _builds(store: "Store") -> Iterator[Block]:
    builds = _frame(
        store,
        """SELECT b.*, COALESCE(t.tasks, 0) AS tasks FROM builds b LEFT JOIN (
            SELECT build, COUNT(*) AS tasks FROM tasks WHERE error IS NULL GROUP BY build
        ) t ON t.build = b.id ORDER BY started_at DESC""",
    )
    yield Heading("Builds")
    if builds.empty:
        yield Paragraph("No build has run here.")
        return
    yield Paragraph("The newest come first, each with the sources that it was given.", look="help")
    rows, sources = [], []
    for build in builds[:_MOST_BUILDS].itertuples():
        start, end, seen = (
            pd.to_datetime(moment, utc=True)
            for moment in (build.started_at, build.finished_at, build.seen_at)
        )
        end = seen if pd.isna(end) else end
        minutes = "" if pd.isna(end) else f"{max((end - start).total_seconds(), 0) / 60:,.1f}"
        status = Cell(printable(build.status), look="worse" * (build.status in ("failed", "lost")))
        rows.append([printable(build.id), f"{start:%Y-%m-%d %H:%M}", status, minutes, f"{build.tasks:,}"])
        recipe = json.loads(build.recipe)
        named = [*(recipe.get("sources") or ()), *(recipe.get("manifests") or ())]
        sources.append(printable(", ".join(map(str, named)), _LONGEST_TEXT))
    yield Table(["Build", "Started (UTC)", "Status", "Minutes", "Tasks"], rows, "builds", [1, 2], sources)
    yield from _left_out(len(builds), "older build", "builds", _MOST_BUILDS)


def _failures(store: "Store") -> Iterator[Block]:
    failures = _frame(
        store,
        """SELECT COALESCE(calibrator, classifier) AS culprit, error, COUNT(*) AS times,
            MIN(dataset) AS dataset, COUNT(DISTINCT dataset) AS datasets
        FROM failures GROUP BY 1, 2 ORDER BY times DESC, culprit, error""",
    )
    yield Heading("Failures")
    if failures.empty:
        yield Paragraph("Nothing has failed.")
        return
    shown = failures[:_MOST_ROWS]
    rows = [
        [
            printable(row.culprit) or "Reading the data",
            printable(row.dataset) + f" and {row.datasets - 1:,} more" * (row.datasets > 1),
            f"{row.times:,}",
        ]
        for row in shown.itertuples()
    ]
    errors = [printable(_JOB_FOLDER.sub("", error), _LONGEST_TEXT) for error in shown["error"]]
    yield Table(["What failed", "Data set", "Times"], rows, "failures", [1], errors)
    yield from _left_out(len(failures), "rarer error", "failures")
