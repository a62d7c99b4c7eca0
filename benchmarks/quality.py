"""SmartCal and its peers on the same tasks: python -m benchmarks.quality --kb URL [--role benchmark]."""

import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks import tasks as shared
from smartcal import SmartCal
from smartcal.meta import KINDS, MetaDataset, family_folds
from smartcal.metrics import arrays
from smartcal_kb import Store
from smartcal_workers.evaluation import markdown_table

OURS, RIVAL, RAW, AUTHORS = "SmartCal", "probmetrics logistic", "uncalibrated", "authors' smartcal 0.1.16"


def models_by_family(kb):
    """For each family, a meta-model trained like the shipped one but without it."""
    with Store(kb, create=False) as store:
        results = MetaDataset.from_tables(store.training_tables()).about("log_loss")
    models = {}
    for held_out in family_folds(results):
        model = KINDS["regret"].train(results.only(~held_out))
        models |= dict.fromkeys(results.tasks["family"][held_out], model)
    return models


def measured(task, method, proba):
    y = task.scores.test_labels
    row = {"task": task.key, "classifier": task.key.classifier, "n": task.key.n_calibration, "method": method}
    if isinstance(proba, str) or proba.shape != task.scores.test_scores.shape or not np.isfinite(proba).all():
        return row
    return row | arrays.all_metrics(y, np.clip(proba.astype(float), 0, 1), np.ones(len(y)))


def run(tasks, model):
    warnings.simplefilter("ignore")
    methods = {
        OURS: lambda p, y: SmartCal(meta_model=model, classes=range(p.shape[1])).fit(p, y),
        RIVAL: shared.probmetrics("logistic"),
        "probmetrics ts-mix": shared.probmetrics("ts-mix"),
        **{
            f"scikit-learn {name}": shared.scikit_learn(name)
            for name in ("sigmoid", "isotonic", "temperature")
        },
    }
    rows = []
    for task in tasks:
        scores = task.scores
        rows.append(measured(task, RAW, scores.test_scores))
        for name, fit in methods.items():
            try:
                fitted = fit(scores.calibration_scores.astype(float), scores.calibration_labels)
                proba = np.asarray(fitted.predict_proba(scores.test_scores.astype(float)))
            except Exception as error:  # noqa: BLE001 - a crash is a result
                proba = repr(error)
            rows.append(measured(task, name, proba))
    return rows


def summary(results):
    """A row a method. Comparisons leave out the tasks on which either side crashed."""
    loss, brier, ece = (
        results.pivot(index="task", columns="method", values=m) for m in ("log_loss", "brier", "ece")
    )
    large = results.groupby("task")["n"].first() >= 200
    rows = []
    for name in results["method"].unique():
        ran = loss[name].notna()
        harmed = brier[name] > np.maximum(1.02 * brier[RAW], brier[RAW] + 0.001)
        rows.append(
            [
                name,
                f"{np.exp(np.log((loss[name] + 0.01) / (loss[RIVAL] + 0.01)).mean()):.3f}",
                "" if name == OURS else f"{(loss[OURS] < loss[name])[ran].mean():.1%}",
                *(f"{harmed[part].mean():.1%}" if part.any() else "" for part in (ran & large, ran & ~large)),
                f"{ece[name].mean():.4f}",
                int((~ran).sum()),
            ]
        )
    header = ["Method", "Log-loss ratio", "SmartCal wins", f"Harmed, n ≥ 200 ({large.sum()})"]
    return markdown_table([*header, f"Harmed, n < 200 ({(~large).sum()})", "Mean ECE", "Crashes"], rows)


def by_classifier(results):
    loss = results.pivot(index=["classifier", "task"], columns="method", values="log_loss").dropna(
        subset=RIVAL
    )
    won = (loss[OURS] < loss[RIVAL]).groupby("classifier").mean()
    ratio = np.exp(np.log((loss[OURS] + 0.01) / (loss[RIVAL] + 0.01)).groupby("classifier").mean())
    rows = [[name, f"{won[name]:.1%}", f"{ratio[name]:.3f}"] for name in won.index]
    return markdown_table(["Classifier", f"SmartCal wins against {RIVAL}", "Log-loss ratio"], rows)


def main():
    parser = shared.parser(__doc__)
    parser.add_argument("--role", choices=("knowledge", "benchmark"), default="knowledge")
    arguments = parser.parse_args()
    tasks = shared.read_tasks(arguments.kb, arguments.role)
    models = models_by_family(arguments.kb) if arguments.role == "knowledge" else {}
    families = {}
    for task in tasks:
        families.setdefault(task.family, []).append(task)
    parts = Parallel(n_jobs=-1, max_nbytes=None)(
        delayed(run)(some, models.get(name)) for name, some in families.items()
    )
    results = pd.DataFrame([row for part in parts for row in part])
    model = "a meta-model trained without the task's family" if models else "the shipped meta-model"
    sections = [
        f"# Quality on `{arguments.role}` data sets",
        f"{len(tasks):,} tasks from {len({task.key.dataset for task in tasks})} tabular data sets and ten "
        f"classifiers; default settings and {model}. [Method](../../docs/benchmarks.md).",
        summary(results),
        by_classifier(results),
    ]
    if arguments.authors:
        sample = shared.spread_out(tasks, shared.N_AUTHORS_TASKS)
        theirs = [measured(task, AUTHORS, shared.run_authors(arguments.authors, task)[0]) for task in sample]
        ours = results[
            results["task"].isin([task.key for task in sample]) & results["method"].isin([OURS, RIVAL, RAW])
        ]
        sections += [
            f"## On {len(sample)} of them, with the authors' package",
            summary(pd.concat([ours, pd.DataFrame(theirs)])),
        ]
    text = "\n\n".join(sections) + "\n"
    (shared.HERE / "results" / f"quality-{arguments.role}.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
