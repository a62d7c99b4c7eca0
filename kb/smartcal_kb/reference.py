"""What each view, table and column means. The manual's page on the schema is generated from this."""

from collections.abc import Iterator, Mapping

from sqlalchemy import Table, UniqueConstraint

from smartcal_kb._schema import metadata

#: The meaning of a column, by its name. An entry ``TABLE.COLUMN`` holds in that table or view alone.
COLUMNS = {
    # Data sets
    "dataset": "The data set's name.",
    "datasets.name": "The data set's name.",
    "dataset_id": "The data set's `id`.",
    "content_hash": "A hash of the data set's content, or empty if the data set could not be read.",
    "family": "A name common to all data sets that share rows.",
    "role": "`knowledge`, or `benchmark` for a data set whose family no meta-model may learn from.",
    "modality": "`tabular`, `text`, `image`, `tokens`, or `predictions` for a model's saved scores.",
    "n_rows": "The number of rows.",
    "n_features": "The number of features.",
    "n_classes": "The number of classes.",
    "origin": "Who made the data set.",
    "source": "Where the data set was taken from.",
    "licence": "The data set's licence, where one was stated.",
    "openml_id": "The data set's id on OpenML.",
    "fingerprint": "The 1,024 smallest hashes of the rows, by which a copy of the data set is recognised.",
    # Tasks
    "id": "The row's id.",
    "task_id": "The task's id.",
    "classifier": "The classifier that made the scores.",
    "seed": "The seed that chose the split of the rows.",
    "variant": "The noise added to the calibration and test rows, such as `typo:0.2`, or `clean` for none.",
    "n_calibration": "The number of calibration rows.",
    "n_test": "The number of test rows.",
    "shipped": "True if the task came from `smartcal kb seed`. `WHERE NOT shipped` picks your own tasks.",
    "tasks.error": "Why the data set could not be read or the classifier trained. NULL if all went well.",
    "tasks.seconds": "The time that the classifier took.",
    "device": "Where the classifier was trained, such as `cpu`.",
    "feature_version": "The version of the code that computed the task's meta-features.",
    "feature": "The meta-feature's name.",
    "features.value": "The meta-feature's value.",
    "meta_features.value": "The meta-feature's value.",
    "arrays": "The scores and labels, as a compressed `.npz` file or a part of one.",
    "part": "The part's number, from 1.",
    # Evaluations
    "setting_id": "The setting's `id`.",
    "calibrator": "The calibrator's name. `identity` stands for the uncalibrated scores.",
    "failures.calibrator": "The calibrator's name, or NULL if the whole task failed.",
    "params": "The calibrator's parameters, as JSON text.",
    "settings.version": "The calibrator's version, which rises whenever it would fit another map.",
    "evaluations.status": "`ok`, `failed`, or `skipped` for a setting that is hopeless at the task's size.",
    "superseded": "True once a later version of the calibrator has been run on the task.",
    "error": "The error's message, with any password masked.",
    "seconds": "The time that one evaluation took.",
    "node": "The machine that did the work.",
    "build": "The `id` of the build that did the work, or NULL if no build did.",
    "split": "`cv` for cross-validation on the calibration rows, or `test` for the test rows.",
    "metric": "The name of the loss, or of another measure.",
    "results.value": "The metric's value on that split.",
    "value": "The metric's value on the test rows.",
    "test": "The metric's value on the test rows.",
    "cv_value": "The metric's value in cross-validation on the calibration rows.",
    "cv": "The metric's value in cross-validation on the calibration rows.",
    "won": "True for the task's winner on this loss.",
    "test_rank": "The calibrator's rank on the test rows, where 1 is best.",
    "tasks": "The number of tasks on which the calibrator was run.",
    "wins": "The number of those tasks that it won.",
    "mean_rank": "Its mean rank on the test rows. If it was run on fewer tasks than another calibrator, it "
    "gets the average rank for each task that it lacks, so a few lucky tasks cannot put it on top.",
    "mean_rank_where_run": "Its mean rank on only the tasks on which it was run.",
    # Builds
    "started_at": "When the build started.",
    "finished_at": "When it ended, or NULL if it has not.",
    "seen_at": "When the build last showed that it was running.",
    "build_log.status": "`running`, `finished`, `stopped` or `failed`.",
    "builds.status": "`running`, `finished`, `stopped`, `failed`, or `lost` after 30 seconds of silence.",
    "recipe": "What the build was asked to do, as JSON text.",
    "versions": "The versions of the packages that it used, as JSON text.",
    # The service
    "version": "The version's number, from 1.",
    "created_at": "When the row was added.",
    "active": "True for the version that the service uses.",
    "validation": "The model's scores on families that it was not trained on, as JSON text.",
    "document": "The content of the file, as JSON text.",
    "activated_at": "When the choice was made.",
    "activations.version": "The version that was chosen, or NULL for the shipped meta-model.",
    "published.name": "The name that the service's callers ask for.",
    "job": "The job's `id`.",
    "published.job": "The `id` of the job that fitted the calibrator, or NULL if it was published as a file.",
    "kind": "`tune` for fitting a calibrator, or `train` for training a meta-model.",
    "jobs.status": "`queued`, `running`, `done`, `failed` or `cancelled`.",
    "attempts": "How many times a worker has taken the job.",
    "leased_until": "When another worker may take over the running job, in seconds since 1970.",
    "result": "The job's outcome, as JSON text.",
    "jobs.calibrator": "The content of the fitted calibrator's file, as JSON text.",
    "upload": "The first part of the request's data. It is deleted when the job ends.",
    "content": "A further part of the request's data.",
}

#: The columns that describe a task, in every view that has ``task_id``.
TASK_COLUMNS = (
    "task_id dataset family role classifier seed variant n_calibration "
    "n_classes modality content_hash shipped"
)

#: Each view's description, and its columns. ``task`` stands for `TASK_COLUMNS`.
VIEWS = {
    "results": (
        "One row for each task, setting, split and metric. A value that is NaN has no row.",
        "task calibrator params split metric value seconds build",
    ),
    "winners": (
        "One row for each task and loss, with the setting that did best in cross-validation.",
        "task metric calibrator params value cv_value seconds build",
    ),
    "best_settings": (
        "One row for each task, loss and calibrator, with the calibrator's best setting in cross-validation. "
        "A setting that may win is preferred to one that may not.",
        "task metric calibrator params cv_value value seconds build",
    ),
    "meta_features": (
        "One row for each task and meta-feature. A meta-feature is a figure that describes the task's scores "
        "and labels, such as their accuracy.",
        "task feature value",
    ),
    "leaderboard": (
        "One row for each loss and calibrator, best first. On each task, a calibrator enters with its row of "
        "`best_settings`, and is ranked on the test rows. Tied calibrators share their ranks, and one with "
        "no setting that may win comes last.",
        "metric calibrator tasks wins mean_rank mean_rank_where_run",
    ),
    "failures": (
        "One row for each failed evaluation or task. The row goes when the same work succeeds.",
        "task calibrator params error node build",
    ),
    "builds": ("One row for each build.", "id started_at finished_at status recipe versions seen_at"),
}

#: Each table's description.
TABLES = {
    "datasets": "One row for each version of a data set, with the credits for it.",
    "tasks": "One row for each task.",
    "predictions": "Each task's scores and labels, so that a new calibrator needs no classifier retrained.",
    "prediction_parts": "The rest of a task's predictions, beyond the first 32 MiB.",
    "features": "The meta-features of each task.",
    "settings": "One row for each setting.",
    "evaluations": "One row for each setting that was tried on a task.",
    "scores": "The values that each evaluation measured.",
    "standings": "Each calibrator's best setting for a task and loss. These rows are worked out again "
    "whenever a task gains evaluations.",
    "build_log": "The rows behind the view `builds`.",
    "meta_models": "The versions of the meta-model.",
    "activations": "One row for each time that somebody chose a version of the meta-model.",
    "jobs": "The service's queue, and the results of its jobs.",
    "upload_parts": "The rest of a job's data, beyond the part in `jobs`.",
    "published": "The versions of each published calibrator.",
}

_INTRODUCTION = """\
# The knowledge base's schema

A *task* is one classifier's scores on one split of a data set. A *setting* is a calibrator with fixed
parameters. An *evaluation* is one setting tried on one task.

## Views

The views are the stable interface, and are alike in SQLite and PostgreSQL. A later release may add columns
at the end of a view.

The losses are `log_loss`, `brier`, `ece`, `confidence_ece` and `mce`. Tasks with more than two classes also
have three losses of prediction sets: `set_size`, `cp_ece` and `uniform_cp_ece`. `accuracy` and `coverage`
are recorded too, and have no winner.

These rules decide what the views show:

- A constant prediction has almost no binned error. So to win `ece`, `confidence_ece` or `mce`, a setting
  needs a cross-validated Brier score within 2%, or 0.001, of the best on the task.
- To win `cp_ece` or `uniform_cp_ece`, a setting's sets may be at most 1.1 times as large as those of plain
  `temperature`, and its accuracy at most one percentage point lower.
- A tie for a win goes to the first calibrator by name, and then by `params`.
- A task shows only the latest version of each calibrator that was run on it.
- A setting that is hopeless at a task's size, such as `dirichlet` with many classes and few rows, is skipped
  and is in no view. So calibrators differ in their numbers of tasks.

### SmartCal's own blend

With `--blend`, a build or `kb add` also fits a default `SmartCal` to each task's calibration rows. Its `test`
values are in `results`, under the calibrator `smartcal`. It has no `cv` values, because it is chosen on those
same folds. So it is in no other view of scores, and no meta-model learns from it. A build that is run again
after an upgrade does not score it again. The shipped meta-model has seen the shipped tasks, so judge the
blend on your own tasks or on benchmarks."""

_QUERIES = """\
## Example queries

What wins for each classifier?

```sql
SELECT classifier, calibrator, wins FROM (
    SELECT classifier, calibrator, COUNT(*) AS wins,
        RANK() OVER (PARTITION BY classifier ORDER BY COUNT(*) DESC) AS place
    FROM winners WHERE metric = 'log_loss' GROUP BY classifier, calibrator
) AS counted WHERE place <= 3 ORDER BY classifier, place
```

How often does a setting make the Brier score over 2% worse?

```sql
SELECT r.calibrator, r.params, AVG(CASE WHEN r.value > 1.02 * raw.value THEN 1.0 ELSE 0.0 END) AS harmed
FROM results r JOIN results raw ON raw.task_id = r.task_id
WHERE r.metric = 'brier' AND r.split = 'test'
    AND raw.metric = 'brier' AND raw.split = 'test' AND raw.calibrator = 'identity'
GROUP BY r.calibrator, r.params ORDER BY harmed DESC
```

If you could run only one setting, which should it be? Its regret is its loss minus the winner's. Each family
counts once, because its data sets share rows.

```sql
WITH by_family AS (
    SELECT r.calibrator, r.params, r.family, AVG(r.value - w.value) AS regret
    FROM results r JOIN winners w ON w.task_id = r.task_id
    WHERE r.metric = 'log_loss' AND r.split = 'test' AND w.metric = 'log_loss'
    GROUP BY r.calibrator, r.params, r.family
)
SELECT calibrator, params, COUNT(*) AS families, AVG(regret) AS regret
FROM by_family GROUP BY calibrator, params ORDER BY families DESC, regret LIMIT 10
```

What sort of task does each calibrator win?

```sql
SELECT f.feature, w.calibrator, COUNT(*) AS wins, AVG(f.value) AS mean_value
FROM winners w JOIN meta_features f ON f.task_id = w.task_id
WHERE w.metric = 'log_loss' GROUP BY f.feature, w.calibrator ORDER BY f.feature, mean_value
```

Which calibrators give smaller prediction sets than the raw scores do, and at what coverage?

```sql
SELECT r.calibrator,
    AVG(r.value / NULLIF(raw.value, 0)) FILTER (WHERE r.metric = 'set_size') AS relative_size,
    AVG(r.value) FILTER (WHERE r.metric = 'coverage') AS coverage
FROM results r JOIN results raw ON raw.task_id = r.task_id
WHERE r.metric IN ('set_size', 'coverage') AND r.split = 'test'
    AND raw.metric = 'set_size' AND raw.split = 'test' AND raw.calibrator = 'identity'
GROUP BY r.calibrator ORDER BY relative_size
```

What went wrong?

```sql
SELECT COALESCE(calibrator, classifier) AS culprit, SUBSTR(error, 1, 60) AS error, COUNT(*) AS times
FROM failures GROUP BY 1, 2 ORDER BY times DESC
```

Where did the time go? The query picks one metric and split, so that each evaluation counts once.

```sql
SELECT calibrator, COUNT(*) AS evaluations, SUM(seconds) AS seconds
FROM results WHERE metric = 'brier' AND split = 'test' GROUP BY calibrator ORDER BY seconds DESC
```"""

_ABOUT_TABLES = """\
## Tables

A later schema may change these tables. Write to them only through SmartCal, because rows changed by hand do
not update `standings`.

Writing the same rows again changes nothing, except that a later outcome replaces a failure. In PostgreSQL a
writer locks only the tasks that it writes, so several builds can write at once. SmartCal sets its own
isolation level, whatever the server's default.

### Families

A family holds the data sets that share rows. SmartCal assigns families and roles by these rules:

- A family that a manifest or `--family` names is used as it is.
- Otherwise a data set starts a family under its own name. If a stored data set has the same name, the new one
  joins its family when they share rows, and otherwise starts the family `NAME-HASH`.
- A data set with the content, the OpenML id or the rows of a benchmark keeps its family out of training too.
- A stored data set that is built again as a `benchmark` becomes one. A warning says that earlier meta-models
  have seen it.
- A stored benchmark that is built again as `knowledge` stays a benchmark, with a warning.

Two data sets *share rows* if half of the smaller one's rows are in the larger one, whatever their labels.
This is judged from the 1,024 smallest hashes of each one's rows, taken before `--max-rows` applies. Column
names, row order and the file format do not matter. The check misses a copy whose columns were changed or
reordered, and may miss a sample of under a three-hundredth of the rows. If most rows of a table are repeats,
only a whole copy is recognised. A data set stored under schema 0002 has no hashes until it is built again.
Until then, data sets with the same name and shape count as sharing rows."""


def _column_table(owner: str, names: list[str], types: Mapping[str, str] | None = None) -> str:
    lines = ["| Column | Type | Meaning |\n|---|---|---|" if types else "| Column | Meaning |\n|---|---|"]
    for name in names:
        meaning = COLUMNS.get(f"{owner}.{name}") or COLUMNS[name]
        lines.append(f"| `{name}` | {types[name]} | {meaning} |" if types else f"| `{name}` | {meaning} |")
    return "\n".join(lines)


def _natural_key(table: Table) -> str:
    key = next((each for each in table.constraints if isinstance(each, UniqueConstraint)), table.primary_key)
    return ", ".join(f"`{column.name}`" for column in key.columns)


def _parts() -> Iterator[str]:
    yield from (_INTRODUCTION, "### The columns of a task", _column_table("", TASK_COLUMNS.split()))
    for name, (description, listed) in VIEWS.items():
        columns = listed.split()
        more = " It has the columns of a task, and these:" * ("task" in columns)
        yield from (f"### The view `{name}`", description + more)
        yield _column_table(name, [column for column in columns if column != "task"])
    yield from (_QUERIES, _ABOUT_TABLES)
    for name, description in TABLES.items():
        table = metadata.tables[name]
        yield from (f"### The table `{name}`", f"{description} A row is identified by {_natural_key(table)}.")
        yield _column_table(name, table.c.keys(), {each.name: str(each.type).lower() for each in table.c})


def schema_page() -> str:
    """Describe every view, table and column of a knowledge base.

    Returns
    -------
    str
        A page of Markdown.

    Examples
    --------
    >>> "### The view `winners`" in schema_page()
    True
    """
    return "\n\n".join(_parts()) + "\n"
