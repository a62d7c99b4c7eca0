"""The whole loop in small: Ray, a knowledge base, a meta-model, and a calibrator for unseen data."""

from collections.abc import Callable
from pathlib import Path

from smartcal import SmartCal, metrics
from smartcal.display import text_table
from smartcal.errors import InputError
from smartcal.meta import train_meta_model
from smartcal_kb import Store
from smartcal_workers.build import Recipe, run_build
from smartcal_workers.classifiers import Trainer
from smartcal_workers.sources import load_dataset

_KNOWN = ("sklearn:iris", "sklearn:wine", "sklearn:digits")
_UNSEEN, _CLASSIFIER = "sklearn:breast_cancer", "naive_bayes"


def run_demo(folder: Path, say: Callable[[str], None]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    kb = folder / "knowledge.sqlite"

    say(f"1. Building a knowledge base with Ray from {', '.join(_KNOWN)}")
    run_build(Recipe(sources=_KNOWN, small_calibration=True), kb, show_progress=True)
    with Store(kb) as store:
        wins = store.query(
            "SELECT calibrator, wins FROM leaderboard WHERE metric = 'log_loss' "
            "ORDER BY wins DESC, calibrator LIMIT 5"
        )
        tables = store.training_tables()
    say(f"   {len(tables.evaluations):,} evaluations of {len(tables.tasks)} tasks are in {kb}")
    say("   Most wins on log loss: " + ", ".join(f"{name} {count}" for name, count in wins.rows))

    say("2. Training a meta-model on it")
    model = train_meta_model(tables, validate=False).model
    model.save(folder / "meta-model.json")

    say(f"3. Calibrating a {_CLASSIFIER} on {_UNSEEN}, which the knowledge base has not seen")
    task = Trainer(load_dataset(_UNSEEN)).predict(_CLASSIFIER, seed=0)
    calibrator = SmartCal(meta_model=model, on_doubt="warn").fit(
        task.calibration_scores, task.calibration_labels
    )
    calibrator.save(folder / "calibrator.json")
    for member in calibrator.leaderboard_.query("weight > 0").nlargest(10, "weight").itertuples():
        say(f"   {member.weight:4.0%}  {member.calibrator} {member.params or ''}".rstrip())

    after = calibrator.predict_proba(task.test_scores)
    rows = [
        [name, *(f"{getattr(metrics, name)(task.test_labels, p):.4f}" for p in (task.test_scores, after))]
        for name in ("log_loss", "brier", "ece", "confidence_ece", "mce")
    ]
    say("\n" + text_table(rows, [f"On {len(after)} test rows", "before", "after"], right=(1, 2)))
    say(f"\nThe calibrator is {folder / 'calibrator.json'}. To look further:")
    say(f'smartcal sql --kb "{kb}" "SELECT * FROM leaderboard WHERE metric = \'ece\' ORDER BY mean_rank"')
