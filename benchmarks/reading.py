"""Whether files are read rightly, and how often the reading is doubted.

python -m benchmarks.reading --cases DIR --tasks DIR --data DIR
"""

import argparse
import itertools
import shlex
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit, softmax
from scipy.stats import rankdata

from benchmarks import _real_data
from smartcal import InputError
from smartcal.files import FileOptions, read_rows

TWO, THREE = "reference.csv", "reference3.csv"

#: A file, its flags, and what is right: a reference file's scores, a log loss, or words of the stop or doubt.
CASES = [
    ("pycaret3.csv", "label=churn", TWO),
    ("hf_top1.jsonl", "label=gold", TWO),
    ("weka.csv", "label=actual", TWO),
    ("spark_vector.parquet", "", TWO),
    ("spark_vector.jsonl", "", TWO),
    ("pred_and_oof.csv", "", TWO),
    ("pycaret2_raw.csv", "", "stop: 'Survived', 'Label'"),
    ("hf_zeroshot.jsonl", "label=gold", THREE),
    ("long_format.csv", "", TWO),
    ("text_digit_labels.parquet", "", 1.339),
    ("sas_one1_12.csv", "", TWO),
    ("with_classes.npz", "", THREE),
    ("caret_make_names.csv", "label=obs scores=low.risk,high.risk", TWO),
    ("id2label_order.csv", "", "doubt: --classes negative,positive,neutral"),
    ("repeated_cv.csv", "label=obs", "doubt: --group rowIndex"),
    *((name, "", TWO) for name in ("records.json", "records_indented.json", "pandas_default.json")),
    ("bigquery.jsonl", "", TWO),
    ("dict_scores.jsonl", "", THREE),
    *((name, "", TWO) for name in ("scores.feather", "hf_datasets.arrow", "spark_folder.parquet")),
    ("oof.csv.zip", "", TWO),
    *((name, "label=obs", TWO) for name in ("r_write_table.tsv", "r_write_table.txt")),
    ("savetxt.txt", "", TWO),
    ("probs.npy", "labels_from=labels.npy", THREE),
    ("second_scores.csv", "labels_from=second_labels.csv", TWO),
    ("kaggle_onehot.csv", "label=cat,dog,fox", THREE),
    ("ignore_index.csv", "logits=1 ignore_label=-100", THREE),
    ("sas_dot_label.csv", "ignore_label=.", TWO),
    ("numpy2_list_cells.csv", "", "stop: 'np.float64(0.1627)'"),
    ("pycaret3_multi.csv", "label=species", "stop: --predicted prediction_label"),
]
SAVINGS = {
    "semicolons.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "utf16.txt": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16", index=False),
    "quoted.csv": lambda frame, path: frame.to_csv(
        path, quoting=1, lineterminator="\r\n", encoding="utf-8-sig"
    ),
    "titled.csv": lambda frame, path: path.write_text("Prévisions\n\n" + frame.to_csv(index=False), "cp1252"),
    "packed.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "sheet.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1, index=False),
    "typed.parquet": lambda frame, path: frame.to_parquet(path),
    "lines.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "columns.json": lambda frame, path: frame.to_json(path),
}


def options_of(flags, folder):
    kinds = {"scores": lambda text: [text], "ignore_label": lambda text: [text], "logits": bool}
    kinds["labels_from"] = lambda text: folder / text
    pairs = (flag.split("=") for flag in shlex.split(flags))
    return FileOptions(**{name: kinds.get(name, str)(value) for name, value in pairs})


def probabilities(scores, logits):
    scores = np.asarray(scores, dtype=float)
    if scores.shape[1] > 1:
        return softmax(scores, axis=1) if logits else scores / scores.sum(axis=1, keepdims=True)
    second = expit(scores) if logits else scores
    return np.hstack([1 - second, second])


def own_probabilities(rows):
    """What each row gave to its own label."""
    proba = probabilities(rows.scores, rows.input_kind == "logits")
    return pd.Series(proba[np.arange(len(proba)), [rows.classes.index(label) for label in rows.y]])


def outcome(path, options, right, folder):
    """Whether the result is right, and the result in words."""
    try:
        rows = read_rows(path, options)
    except InputError as error:
        return str(right).startswith("stop") and right[6:] in str(error), "stops"
    if rows.doubts:
        return right == f"doubt: {rows.doubts[0].flag}", f"check the input: `{rows.doubts[0].flag}`"
    found = own_probabilities(rows)
    loss = -np.log(np.maximum(found, 1e-15)).mean()
    if right not in (TWO, THREE):
        return right == round(loss, 3), f"log loss {loss:.3f}"
    # Some files hold only a part of the reference's rows, in its order.
    reference = iter(own_probabilities(read_rows(folder / right, FileOptions())))
    same = all(any(abs(value - other) < 1e-3 for other in reference) for value in found)
    return same, f"{len(found)} rows, log loss {loss:.3f}"


def cases_section(folder, scratch):
    lines = ["| File | Result | Right | Right when saved in other ways |", "|---|---|---|---|"]
    totals = Counter()
    for name, flags, right in CASES:
        options = options_of(flags, folder)
        is_right, words = outcome(folder / name, options, right, folder)
        again = []
        if name.endswith((".csv", ".jsonl")):
            lined = name.endswith(".jsonl")
            frame = (
                pd.read_json(folder / name, lines=True, dtype=False) if lined else pd.read_csv(folder / name)
            )
            for saving, save in SAVINGS.items():
                save(frame, scratch / saving)
                again.append(outcome(scratch / saving, options, right, folder)[0])
        wrong = ", ".join(saving for saving, ok in zip(SAVINGS, again, strict=False) if not ok)
        counted = f"{sum(again)} of {len(again)}{f' (not {wrong})' if wrong else ''}" if again else ""
        lines.append(f"| `{name}` | {words} | {'yes' if is_right else '**no**'} | {counted} |")
        totals.update(right=int(is_right), again=sum(again), saved=len(again))
    return [
        "## Other tools' layouts",
        "",
        f"{totals['right']} of {len(CASES)} synthetic files give their right result: each row's probability "
        "for its own label is that of the plain file, or the stop or the doubt names the right remedy. "
        f"Saved again with pandas in {len(SAVINGS)} ways (semicolons and decimal commas, UTF-16 tabs, all "
        f"quoted, Windows-1252 under a title, gzip, xlsx, Parquet, JSON Lines, JSON), {totals['again']} of "
        f"{totals['saved']} do.",
        "",
        *lines,
    ]


def auc(task):
    """The AUC, or the mean one-vs-rest AUC of the classes that have rows."""
    proba, each = probabilities(task.scores, task.input_kind == "logits"), []
    for k in [1] if task.n_classes == 2 else np.unique(task.y):
        own = task.y == k
        if 0 < own.sum() < len(own):
            each.append((rankdata(proba[:, k])[own].mean() - (own.sum() + 1) / 2) / (~own).sum())
    return np.mean(each) if each else np.nan


def layouts(task):
    """Each layout's score columns."""
    scores, k, logits = task.scores, task.n_classes, task.input_kind == "logits"
    word = "logit" if logits else "score"
    letters = ["".join(pair) for pair in itertools.product("abcdefghijklmnopqrstuvwxyz", repeat=3)]

    def unnamed(order):
        if k == 2:
            return {word: scores[:, order[1]] - scores[:, order[0]] if logits else scores[:, order[1]]}
        return {f"{word}_{name}": scores[:, column] for name, column in zip(letters, order, strict=False)}

    commonest = np.argsort(-np.bincount(task.y, minlength=k))[:2]
    pair = np.arange(k)
    pair[commonest] = commonest[::-1]
    return {
        "named": {f"{word}_{column}": scores[:, column] for column in range(k)},
        "unnamed": unnamed(np.arange(k)),
        "reversed": unnamed(np.arange(k)[::-1]),
        "pair": unnamed(pair),
    }


def reading_of(task, columns, path):
    pyarrow.csv.write_csv(pa.table({"label": task.y, **columns}), path)
    flags = {"scores": ["score*" if "score" in next(iter(columns)) else "logit*"]} if len(columns) > 2 else {}
    named = next(iter(columns)).endswith("_0")
    try:
        options = FileOptions(logits=task.input_kind == "logits", **({} if named else flags))
        doubts = read_rows(path, options).doubts
    except InputError:
        return "stopped"
    return doubts[0].kind if doubts else "read"


def doubts_section(tasks, scratch):
    found = pd.DataFrame(
        {
            "task": task.name,
            "auc": auc(task),
            "layout": name,
            "result": reading_of(task, columns, scratch / "a.csv"),
        }
        for task in tasks
        for name, columns in layouts(task).items()
    )
    rows = {
        "named": ("Columns named after their classes", 0.6, "none stopped, under 2% doubted"),
        "unnamed": ("Unnamed, in the right order", 0.6, ""),
        "reversed": ("Unnamed, in reverse order", 0.7, "over 95% doubted or stopped"),
        "pair": ("Unnamed, the two commonest classes swapped", 0.7, ""),
    }
    lines = [
        "| Layout | Stopped, of all | AUC above | Tasks | Doubted | Stopped | Target |",
        "|---" * 7 + "|",
    ]
    for name, (title, least, target) in rows.items():
        every = found[found["layout"] == name]
        strong = every[every["auc"] > least]
        stopped, doubted = strong["result"] == "stopped", ~strong["result"].isin(["stopped", "read"])
        lines.append(
            f"| {title} | {(every['result'] == 'stopped').sum()} | {least} | {len(strong)} | "
            f"{doubted.sum()} ({doubted.mean():.1%}) | {stopped.sum()} ({stopped.mean():.1%}) | {target} |"
        )
    false = found[found["layout"].isin(["named", "unnamed"]) & (found["auc"] > 0.6)]
    false = false[~false["result"].isin(["stopped", "read"])]
    kinds = ", ".join(f"{kind} ({count})" for kind, count in Counter(false["result"]).most_common()) or "none"
    found.to_csv(scratch / "doubts.csv")
    return [
        "## Doubts on real scores",
        "",
        f"{found['task'].nunique()} tasks: the calibration rows of knowledge-base tasks, and half the rows "
        "of each `knowledge` file of deployed models. Each is written to CSV with labels 0, 1, ... Unnamed "
        "is one column `score` for two classes, and `score_aaa`, `score_aab`, ... with `--scores 'score*'` "
        "for more. The AUC is the mean one-vs-rest AUC in the right order. Unnamed columns stop, asking "
        "for `--classes`, where a class has no rows and the labels do not show which.",
        "",
        *lines,
        "",
        f"The doubts about rightly ordered files with an AUC above 0.6, over both layouts: {kinds}.",
    ]


def main():
    parser = _real_data.add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument(
        "--cases", type=Path, required=True, help="The folder of files in other tools' layouts"
    )
    parser.add_argument("--scratch", type=Path, help="Keep the written files and each task's result here")
    parser.add_argument("--out", type=Path, default=_real_data.RESULTS / "reading.md")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = itertools.chain(
        _real_data.stored_tasks(given.tasks), _real_data.deployed_tasks(given.data, "knowledge")
    )
    with tempfile.TemporaryDirectory() as folder:
        scratch = given.scratch or Path(folder)
        lines = [
            "# Reading files",
            "",
            "`python -m benchmarks.reading --cases DIR --tasks DIR --data DIR`",
            "",
        ]
        lines += [*cases_section(given.cases, scratch), ""]
        print("\n".join(lines), flush=True)
        lines += doubts_section(tasks, scratch)
    given.out.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print("\n".join(lines[-12:]))


if __name__ == "__main__":
    main()
