"""Adds to the record of promises, and never rewrites it: python -m tests.promises.record [FOLDER].

Run it after adding to the public surface or adding a calibrator. After changing a stored format, name a
new folder for its examples.
"""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import smartcal
from smartcal import maps
from smartcal.calibrators.learned import PastMaps, shipped_prior
from smartcal.conformal import ConformalClassifier
from smartcal.decisions import DecisionRule
from smartcal.grid import Setting, TaskScores, score_grid, task_features
from smartcal.meta import train_meta_model
from smartcal.records import setting_key
from smartcal_kb import DatasetRecord, EvaluationRecord, Store, TaskRecord, pack_arrays
from tests.promises import stored
from tests.promises.surface import shown, surface
from tests.support.scores import distorted

HERE = Path(__file__).parent


def record_calibrators(folder):
    scores, y, _ = distorted(60)
    labels = np.array(["ant", "bee", "cat"])[y]
    estimators = {name: smartcal.make_calibrator(name) for name in smartcal.list_calibrators()}
    estimators |= {
        "blend": smartcal.SmartCal(),
        "conformal": ConformalClassifier(alpha=0.2),
        "conformal_size_matched": ConformalClassifier(alpha=0.2, calibrator="size_matched"),
        "logits": smartcal.make_calibrator("matrix_scaling", input_kind="logits"),
        "binary": smartcal.SmartCal(),
        "classic": smartcal.SmartCal(calibrators="platt", base_rate=0.1),
        "keep_top": smartcal.SmartCal(preserve="prediction"),
        "base_rate": smartcal.SmartCal(base_rate=[0.6, 0.3, 0.1]),
    }
    # A calibrator that an earlier folder holds needs no second example.
    earlier = {path.stem.removeprefix("calibrator-") for path in HERE.glob("format-*/calibrator-*")}
    estimators = {
        name: one
        for name, one in estimators.items()
        if name not in earlier & set(smartcal.list_calibrators())
    }
    for name, estimator in estimators.items():
        if not (path := folder / f"calibrator-{name}.json").exists():
            rows = dict.fromkeys(("binary", "classic"), (scores[:, 0], y == 0))
            rows["logits"] = np.log(scores), labels
            estimator.fit(*rows.get(name, (scores, labels))).save(path)


def record_sections(folder):
    """A file with each of the optional sections."""
    scores, y, _ = distorted(900)
    region = np.array(stored.SEGMENTS[:2] * 450)
    y = np.where((region == region[0]) & (np.arange(900) % 4 < 2), 0, y)
    fits = {
        "calibrator-segments": lambda: smartcal.SmartCal().fit(scores, y, segments=region),
        "calibrator-conformal_segments": lambda: ConformalClassifier(alpha=0.2, per_segment=True).fit(
            scores, y, segments=region
        ),
        "multi-label": lambda: smartcal.MultiLabelSmartCal().fit(scores, np.eye(3)[y]),
        "rule-costs": lambda: DecisionRule(costs=[[0, 1, 1], [5, 0, 1], [1, 1, 0]]).fit(scores, y),
        "rule-max_error": lambda: DecisionRule(max_error=0.45).fit(scores, y),
    }
    for name, fit in fits.items():
        if not (path := folder / f"{name}.json").exists():
            fit().save(path)


def record_kinds(folder):
    scores, y, _ = distorted(300)
    fits = {
        "percentages": (smartcal.SmartCal(input_kind="percentages"), y),
        "log_probabilities": (smartcal.SmartCal(input_kind="log_probabilities"), y == 0),
        "ratings": (smartcal.SmartCal(input_kind="ratings"), y == 0),
        "normalise": (smartcal.SmartCal(normalise=True), y),
        "stack": (smartcal.StackedSmartCal(input_kind={"stars": "ratings"}), y == 0),
    }
    for name, (estimator, labels) in fits.items():
        if not (path := folder / f"kind-{name}.json").exists():
            estimator.fit(stored.OF_KIND[name](scores), labels).save(path)


def record_knowledge(folder):
    with Store(folder / "knowledge.sqlite") as store:
        for seed, name in enumerate(["first", "second"]):
            scores, y, _ = distorted(120, temperature=2 + seed, seed=seed)
            task = TaskScores(scores[:60], y[:60], scores[60:], y[60:])
            key = stored.TASK._replace(dataset=name, content_hash=f"hash-{name}")
            results = score_grid(task, map(Setting.of, ["identity", "temperature", "beta"]))
            store.write(
                [
                    DatasetRecord(name, key.content_hash),
                    TaskRecord(key, 3, 60, task_features(task), pack_arrays(asdict(task))),
                    *(EvaluationRecord(key, setting_key(e.setting), e.scores) for e in results),
                    EvaluationRecord(key, setting_key(Setting.of("platt")), error="An example failure"),
                ]
            )
        store.export_snapshot(folder / "snapshot.parquet")
        for kind in ("regret", "paper"):
            train_meta_model(store.training_tables(), kind).model.save(folder / f"meta-model-{kind}.json")
        with_prior = train_meta_model(store.training_tables()).model
        past = {3: PastMaps([maps.Temperature(0.5)], np.array([0.8]), [PastMaps.sketch(stored.PAST_SCORES)])}
        with_prior.content["prior"] = replace(shipped_prior(), past=past).to_dict()
        with_prior.save(folder / "prior.json")
        return stored.store_output(store)


def main(name="format-3"):
    listing = HERE / "surface.txt"
    known = set(listing.read_text().splitlines()) if listing.exists() else set()
    listing.write_text("\n".join(sorted(known | shown(surface(), HERE.parents[1]))) + "\n")

    folder = HERE / name
    if not folder.exists():
        folder.mkdir()
        (folder / "expected.json").write_text(json.dumps({"knowledge": record_knowledge(folder)}))
    record_calibrators(folder)
    record_sections(folder)
    record_kinds(folder)
    found = {
        path.name: output(path)
        for pattern, output in stored.OUTPUTS.items()
        for path in sorted(folder.glob(pattern))
    }
    expected = found | json.loads((folder / "expected.json").read_text())
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
