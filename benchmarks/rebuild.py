"""Rebuilds the shipped snapshot, prior and meta-models, and evaluates them: ``make knowledge DATA=DIR``.

Run again, it carries on where it stopped. After changing how the prior is trained, delete everything in the
--work folder but knowledge.db.

The builds are in rebuild.toml. A test fails when a calibrator's version is ahead of the snapshot's. This then
scores only that calibrator again, if the --work folder is still there. So that the shipped prior does not
flatter ``learned``, the families are split into three folds. Each fold's results come from a prior that was
trained, for less long, on the other two.
"""

import argparse
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd

from smartcal.calibrators import grid_settings, list_calibrators
from smartcal.calibrators.learned import Prior
from smartcal.cli._progress import progress
from smartcal.meta import KINDS, train_meta_model
from smartcal.meta.prior import train_prior
from smartcal.serialisation import atomic_write, stable_seed
from smartcal_kb import DatasetRecord, Store, TaskKey, TaskRecord
from smartcal_kb._snapshot import SEEDS
from smartcal_workers.build import Recipe, connect_ray, run_build
from smartcal_workers.jobs import EvaluateJob

ROOT = Path(__file__).parent.parent
STAGES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
PRIOR = ROOT / "platform/smartcal/calibrators/learned/shipped.json"
META_MODELS = ROOT / "platform/smartcal/meta/shipped"

#: A family's results for `learned` come from a prior that was trained on the other folds' families.
N_FOLDS = 3
SHIPPED_STEPS, FOLD_STEPS = 5_100, 1_000


def fold_of(family: str) -> int:
    return stable_seed("rebuild fold", family) % N_FOLDS


def build(args: argparse.Namespace, role: str, calibrators: list[str] | None) -> None:
    with connect_ray(cpus=args.cpus):
        for stage in STAGES[role]:
            fields = dict(stage)
            manifest = args.data / fields.pop("manifest")
            rows = pd.read_csv(manifest).query(fields.pop("where", "role == role"))
            # A multi-label file gives data sets called NAME:label-J.
            only = [pattern for name in rows.name[rows.role == role] for pattern in (name, f"{name}:*")]
            recipe = Recipe(manifests=[manifest], role=role, only=only, calibrators=calibrators, **fields)
            summary = run_build(recipe, args.work / f"{role}.db", show_progress=True)
            if summary.failures:
                sys.exit(f"The view `failures` of {role}.db lists what failed in {stage}.")


def grid(args: argparse.Namespace) -> None:
    """Trains the classifiers, and scores every calibrator but `learned`."""
    build(args, "knowledge", [name for name in list_calibrators() if name != "learned"])
    with Store(args.work / "knowledge.db", create=False) as store:
        store.export_snapshot(SEEDS[0], compact=True)


def trained(args: argparse.Namespace, store: Store, tasks: pd.DataFrame, name: str, steps: int) -> str:
    """A prior as JSON, trained unless an earlier run has done that."""
    if not (path := args.work / f"{name}.json").exists():
        with progress(name) as say:
            prior = train_prior(tasks, store.training_predictions, steps, lambda step: say(f"{name}: {step}"))
        with atomic_write(path) as temporary:
            temporary.write_text(json.dumps(prior.to_dict(), separators=(",", ":")) + "\n")
    return path.read_text()


def learned(args: argparse.Namespace) -> None:
    """Scores `learned` on each task, under a prior that never saw the task's family."""
    settings, defaults = tuple(grid_settings(["learned"])), Recipe()
    with Store(args.work / "knowledge.db", create=False) as store, Store(args.work / "learned.db") as results:
        tasks, columns = store.training_tables().tasks, list(TaskKey._fields)
        done = set(results.training_tables().tasks[columns].itertuples(index=False, name=None))
        datasets = tasks[["dataset", "content_hash", "family"]].drop_duplicates()
        results.write(DatasetRecord(*row) for row in datasets.itertuples(index=False))
        for fold in range(N_FOLDS):
            unseen = tasks["family"].map(fold_of) == fold
            text = trained(args, store, tasks[~unseen], f"prior-without-fold-{fold}", FOLD_STEPS)
            prior = Prior.from_dict(json.loads(text))
            keys = map(TaskKey._make, tasks.loc[unseen, columns].itertuples(index=False))
            records = []
            for key, packed in store.packed_predictions(key for key in keys if key not in done):
                job = EvaluateJob(key, settings, defaults.folds, defaults.time_limit, prior)
                records += [TaskRecord(key), *job.run(packed, "", gpu=False)]
            results.write(records)
        results.export_snapshot(SEEDS[1], compact=True)


def prior(args: argparse.Namespace) -> None:
    with Store(args.work / "knowledge.db", create=False) as store:
        PRIOR.write_text(trained(args, store, store.training_tables().tasks, "prior", SHIPPED_STEPS))


def models(args: argparse.Namespace) -> None:
    """They learn from the rounded snapshots, so that `train` gives users the same."""
    (args.work / "seeded.db").unlink(missing_ok=True)
    with Store(args.work / "seeded.db") as store:
        store.import_snapshot()
        tables = store.training_tables()
    for kind in KINDS:
        train_meta_model(tables, kind, validate=kind == "regret").model.save(META_MODELS / f"{kind}.json")


def evaluation(args: argparse.Namespace) -> None:
    from smartcal_workers.evaluation import run_evaluation

    build(args, "benchmark", None)
    is_seeded = (args.work / "seeded.db").exists()
    with Store(args.work / "benchmark.db") as built, Store(args.work / "seeded.db") as seeded:
        if not is_seeded:
            seeded.import_snapshot()
        built.export_snapshot(args.work / "benchmark.parquet")
        seeded.import_snapshot(args.work / "benchmark.parquet")
    out = ROOT / "benchmarks/results/evaluation"
    run_evaluation(args.work / "seeded.db", out, cpus=args.cpus, say=print)
    (out / "end-to-end.jsonl").unlink()


STEPS = {step.__name__: step for step in (grid, learned, prior, models, evaluation)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the manifests")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the databases and priors")
    parser.add_argument("--cpus", type=int)
    parser.add_argument("--step", choices=STEPS, help="run only this one")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    if args.step:
        STEPS[args.step](args)
        return
    # A process for each step, since later ones read the shipped files that earlier ones write.
    for name in STEPS:
        subprocess.run(
            [sys.executable, "-m", "benchmarks.rebuild", *sys.argv[1:], "--step", name], check=True
        )


if __name__ == "__main__":
    main()
