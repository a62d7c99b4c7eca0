"""Whether files are read rightly, and how often a right one is stopped.

python -m benchmarks.reading --cases DIR --tasks DIR --data DIR
"""

import argparse
import itertools
import shlex
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit, softmax

from benchmarks import _real_data
from smartcal import InputError
from smartcal.files import FileOptions, read_rows

TWO, THREE = "reference.csv", "reference3.csv"
SIZES = (50, 200, 5000)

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


def layouts(scores, logits):
    """Each layout's columns."""
    word, k = "logit" if logits else "score", scores.shape[1]
    named = {f"{word}_{column}": scores[:, column] for column in range(k)}
    lone = {word: scores[:, 1] - scores[:, 0] if logits else scores[:, 1]}
    others = {"id": np.arange(len(scores)), "prediction": scores.argmax(axis=1)}
    found = {
        "A column for each class": named,
        "The same beside an id and the predicted class": others | named,
    }
    if k == 2:
        found |= {"One column": lone, "One column beside an id and the predicted class": others | lone}
    return found


def reading_of(scores, y, logits, columns, path):
    pyarrow.csv.write_csv(pa.table({"label": y, **columns}), path)
    try:
        rows = read_rows(path, FileOptions(logits=logits))
    except InputError as error:
        return f"stopped: {error}"
    if stops := [doubt.kind for doubt in rows.doubts if doubt.stops]:
        return f"stopped: {stops[0]}"
    expected = probabilities(scores, logits)[np.arange(len(y)), y]
    return "read" if np.allclose(own_probabilities(rows), expected, atol=1e-3) else "misread"


def stops_section(tasks, scratch):
    found, n_tasks = defaultdict(Counter), 0
    for task in tasks:
        logits, n_tasks = task.input_kind == "logits", n_tasks + 1
        for size in SIZES:
            rows = np.random.default_rng(n_tasks).permutation(len(task.y))[:size]
            for name, columns in layouts(task.scores[rows], logits).items():
                result = reading_of(task.scores[rows], task.y[rows], logits, columns, scratch / "a.csv")
                found[name][result.partition(":")[0]] += 1
                if result != "read":
                    print(task.name, size, name, result, flush=True)
    return [
        "## Real scores",
        "",
        f"{n_tasks} tasks: every seventh of the classical learners' tasks of [the doubts](doubts.md), and "
        "half the rows of each `knowledge` file of deployed models. Each is written to CSV at 50, 200 and "
        "up to 5,000 rows, with the labels 0, 1, ..., and read with no flag but `--logits`. All these files "
        "are right, so the target is that at most 0.5% stop a fit, by an error or a doubt.",
        "",
        "| Layout | Files | Stopped | Misread |",
        "|---" * 4 + "|",
        *(
            f"| {name} | {n.total():,} | {n['stopped']} ({n['stopped'] / n.total():.1%}) | {n['misread']} |"
            for name, n in found.items()
        ),
    ]


def main():
    parser = _real_data.add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument(
        "--cases", type=Path, required=True, help="The folder of files in other tools' layouts"
    )
    parser.add_argument("--scratch", type=Path, help="Keep the written files here")
    parser.add_argument("--out", type=Path, default=_real_data.RESULTS / "reading.md")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = itertools.chain(
        itertools.islice(_real_data.stored_tasks(given.tasks), 0, None, 7),
        _real_data.deployed_tasks(given.data, "knowledge"),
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
        lines += stops_section(tasks, scratch)
    given.out.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print("\n".join(lines[-12:]))


if __name__ == "__main__":
    main()
