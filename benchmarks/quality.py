"""SmartCal against its peers, and against a search with no knowledge: python -m benchmarks.quality --help."""

import subprocess
from pathlib import Path

import numpy as np

from benchmarks import _fits, _real_data
from benchmarks._fits import (
    ALL_ROWS,
    DEFAULT,
    OTHER_METRICS,
    PEERS,
    RAW,
    RIVAL,
    harmed,
    ratio,
    shown,
)
from smartcal_workers.evaluation import markdown_table

SIZES = (50, 200, ALL_ROWS)
NO_KNOWLEDGE, PROBCAL = "no knowledge", "probcal"
N_AUTHORS_TASKS = 20


def at(table, size):
    return table[table.index.get_level_values("size") == size]


def size_name(size):
    return f"{size} rows" if size else "All rows"


def against_itself(found):
    rows = []
    for size in SIZES:
        ours = at(found[DEFAULT], size)
        shares = (harmed(at(found[name], size), found[RAW]) for name in (DEFAULT, NO_KNOWLEDGE))
        loss = shown(ratio(ours, found[NO_KNOWLEDGE]))
        rows.append([size_name(size), loss, *("{:.1%} ({:.1%} to {:.1%})".format(*s) for s in shares)])
    header = ["Calibration rows", "Over the search with no knowledge"]
    return markdown_table([*header, "Harmed", "Harmed with no knowledge"], rows)


def by_size(found):
    rows = []
    for size in SIZES:
        ours, refused = at(found[DEFAULT], size), at(found[PROBCAL], size)["loss"].isna().mean()
        ratios = (shown(ratio(ours, found[name])) for name in (RIVAL, PROBCAL))
        rows.append([size_name(size), *ratios, f"{refused:.0%}"])
    header = ["Calibration rows", f"Over `{RIVAL}`", "Over `probcal`'s selector, two classes"]
    return markdown_table([*header, "Fits that `probcal` refused, left out"], rows)


def by_metric(found):
    rows = [
        [f"`{name}`", *(shown(ratio(found[name], found[DEFAULT], measure)) for measure in (name, "loss"))]
        for name in OTHER_METRICS
    ]
    return markdown_table(
        ["`metric=`", "That metric over the default's", "Log loss over the default's"], rows
    )


def by_domain(found):
    rows = []
    for domain, ours in found[DEFAULT].groupby("domain"):
        whole = at(ours, ALL_ROWS)
        gap = (whole["loss"] / found[RIVAL]["loss"].reindex(whole.index)).dropna()
        outcomes = (gap < 0.998).sum(), gap.between(0.998, 1.002).sum(), (gap > 1.002).sum()
        ratios = [shown(ratio(at(ours, size), found[RIVAL])) for size in (200, ALL_ROWS)]
        counts = f"{len(whole)} ({whole['family'].nunique()})"
        rows.append(
            [domain, counts, *ratios, "/".join(map(str, outcomes)), f"{ratio(whole, found[RAW])[0]:.3f}"]
        )
    header = ["Domain", "Tasks (families)", "200 rows", "All rows", "Wins/ties/losses", "Over uncalibrated"]
    return markdown_table(header, rows)


def against_peers(found):
    ours, rows = at(found[DEFAULT], ALL_ROWS), []
    for name in (DEFAULT, *PEERS):
        table = at(found[name], ALL_ROWS)
        cells = [
            ratio(table[(table["domain"] == "classical") == own], found[RIVAL])[0] for own in (True, False)
        ]
        lower = (
            "" if name == DEFAULT else f"{(ours['loss'] < table['loss'])[table['loss'].notna()].mean():.0%}"
        )
        crashes = int(table["loss"].isna().sum())
        rows.append(
            [name, *(f"{cell:.3f}" for cell in cells), lower, f"{harmed(table, found[RAW])[0]:.1%}", crashes]
        )
    return markdown_table(
        [
            "Method",
            "Classical learners",
            "Other people's models",
            "SmartCal's is lower on",
            "Harmed",
            "Crashes",
        ],
        rows,
    )


def against_authors(arguments, found):
    """The paper's authors' package runs in an environment of its own, since it has our import name."""
    tasks = list(_real_data.stored_tasks(arguments.tasks))
    ours, losses, seconds = at(found[DEFAULT], ALL_ROWS).droplevel(["size", "draw"]), {}, {}
    for index in np.random.default_rng(0).permutation(len(tasks))[:N_AUTHORS_TASKS]:
        task = tasks[index]
        folder = arguments.cache / "authors" / task.name
        if not (folder / "out.npz").exists():
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(folder / "in.npz", p=task.scores, y=task.y, test=task.test_scores)
            command = [arguments.authors.absolute(), "-I", Path(__file__).absolute().with_name("authors.py")]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        with np.load(folder / "out.npz") as result:
            seconds[task.name] = float(result["seconds"])
            if "proba" in result and result["proba"].shape == task.test_scores.shape:
                losses[task.name] = _real_data.log_loss(task.test_y, result["proba"])
    return (
        f"On {N_AUTHORS_TASKS} classical tasks the authors' package takes a median of "
        f"{np.median(list(seconds.values())):.1f} s and SmartCal "
        f"{1000 * ours['seconds'][list(seconds)].median():.0f} ms. "
        f"On the {len(losses)} that it finished, SmartCal's log loss over its own is "
        f"{_real_data.loss_ratio(ours['loss'][list(losses)], list(losses.values())):.3f}."
    )


def main():
    parser = _fits.parser(__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="A folder that keeps the peers' results")
    parser.add_argument(
        "--authors",
        type=Path,
        help="The Python of an environment with the paper's authors' smartcal==0.1.16 "
        "and scikit-learn==1.6.1. Theirs tunes for ECE, with 5 recommendations and 10 iterations",
    )
    arguments = parser.parse_args()
    sizes = dict.fromkeys((*PEERS, *OTHER_METRICS), (ALL_ROWS,))
    sizes |= dict.fromkeys((RAW, RIVAL, PROBCAL, DEFAULT, NO_KNOWLEDGE), SIZES)
    found = {
        name: _fits.results(name, arguments, "benchmark", own, arguments.cache) for name, own in sizes.items()
    }
    whole = at(found[DEFAULT], ALL_ROWS)
    sections = [
        "# Quality",
        f"{len(whole)} `benchmark` tasks of {whole['family'].nunique()} families, none of which guided the "
        "design or trained the shipped knowledge. Each figure is a ratio of test log losses, averaged by "
        "family, with a 95% interval. [Method](../../docs/benchmarks.md).",
        "## What the knowledge gives the default",
        against_itself(found),
        "## The default over the peers",
        by_size(found),
        "## Tuning for another metric, with all rows",
        by_metric(found),
        f"## The default over `{RIVAL}`, by domain",
        by_domain(found),
        "A tie is within 0.2%, with all rows.",
        f"## Each method over `{RIVAL}`, with all rows",
        against_peers(found),
    ]
    if arguments.authors:
        sections.append(against_authors(arguments, found))
    text = "\n\n".join(sections) + "\n"
    (_real_data.RESULTS / "quality.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
