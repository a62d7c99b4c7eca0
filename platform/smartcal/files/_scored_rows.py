"""Reads a file of scores and labels: finds its layout, and hands its rows to the gate."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files._chosen import joined_to_labels, only_chosen, with_sampling_weights
from smartcal.files._counted import with_counts
from smartcal.files._drawing import Draw
from smartcal.files._first_reading import FirstReading
from smartcal.files._labels import (
    USUAL_NAMES,
    label_columns,
)
from smartcal.files._layout import TableLayout, open_scores
from smartcal.files._options import FileOptions
from smartcal.files._reshaping import by_outcome
from smartcal.files._rows import ScoredRows
from smartcal.files._several import with_outcomes
from smartcal.files._streaming import Large, Stream
from smartcal.files._table_reading import given_classes
from smartcal.inputs import (
    Schema,
)


def read_rows(
    path: str | Path,
    options: FileOptions,
    schema: Schema | None = None,
    *,
    unlabelled: bool = False,
    large: Large = "count",
    fitted_label: str | None = None,
) -> ScoredRows:
    """Read and check a file's scores and labels, as the commands do.

    Parameters
    ----------
    path : str or Path
        A file, or a folder of part files.
    options : FileOptions
        What the command-line flags would say about the file.
    schema : Schema, default=None
        A calibration's schema, to read the rows as its own were read.
    unlabelled : bool, default=False
        Keep rows that have no label, and accept a file with no label column.
    large : "count", "sample" or "load", default="count"
        What becomes of a large file. "count" gives counts for two classes, and otherwise a "sample": single
        rows with weights, in which rare labels are kept. "load" gives every row, all held in memory.
    fitted_label : str, default=None
        The column that held the labels at the fit. It is read again, if the file has it and ``options`` name
        no other labels.

    Returns
    -------
    ScoredRows

    Notes
    -----
    If the file can be read in two ways, the error names the candidates and the flag that decides.

    **Formats.** Delimited text, JSON, JSON Lines, Parquet, Arrow (Feather), xlsx, ``.npz`` and ``.npy`` are
    told apart by their content. Text may be packed with gzip, bzip2, xz or zip. A folder of part files is one
    table, in the order of their numbers. Subfolders such as ``region=north`` add columns, and
    ``--labels-from`` then needs an id. JSON may be a list of records, an object of lists, or anything that
    pandas writes except ``orient="values"``. Of several sheets, the one with the expected columns is read
    unless ``--sheet`` names one, and formulas count by their saved values.

    **Text.** The separator may be a comma, semicolon, tab, bar or space, and a first line ``sep=;`` states
    it. Quotes inside a cell are doubled, or follow a backslash as in Spark. UTF-8, UTF-16, UTF-32 with a
    byte-order mark, and Windows-1252 are recognised. The description says when Windows-1252 was assumed, and
    reading stops if the text is then in no Western language. Title rows, blank rows and columns, a repeated
    header, a pandas index and R's row names are skipped. The header may follow a ``#``, and must be in the
    first 100 rows. Two columns of one name are an error if either is used; otherwise the second is called
    ``NAME (again)``.

    **Cells.**

    - ``0,87``, ``87%``, ``8.7E-01``, ``1.234,5``, ``−2`` and ``(2)`` are numbers. ``1,234`` follows the
      decimal mark of the other cells, and is refused if they show none.
    - Stray spaces and letter case do not matter in headers and labels, and ``1.0`` is the label ``1``. The
      classes ``a`` and ``A`` stay apart if each has a score column.
    - Labels that are digits in a text file are numbers, so ``2`` sorts before ``10``. An id such as ``007``
      is kept as written.
    - The label ``NA``, ``NaN``, ``null`` or ``None`` is a class if the scores or the calibrator have that
      class. Otherwise it is an empty label.
    - An empty label, score, weight, group or time is an error that names the lines. With
      ``--skip-incomplete`` those rows are left out, with a warning. Text in place of a score, extra cells
      and broken quotes are always errors. A row from ``smartcal sample`` that has no label yet is left out.
    - A row may leave unlikely classes empty if its scores are log-probabilities, are normalised, or already
      sum to 1. Together those classes get at most a thousandth of the row's probability.

    **Labels.** They are in the one column called ``label``, ``labels``, ``target``, ``y`` or ``y_true``, or
    failing those ``actual``, ``gold``, ``obs``, ``truth`` or the like. Reading stops if that column is always
    the top class and another could be the truth. One-hot lists give the classes 0, 1, and so on. A second
    file's rows are paired by a shared id, or else in order, and its other columns can serve ``--weight``,
    ``--group`` and ``--by``.

    **Scores.** They are in the columns named after the labels (``cat``, ``p_cat``), in numbered columns
    (``p0``, ``p1``), in a column of lists, or in one named like a score (``score``, ``prob``, ``risk``).
    Failing those, they are in the only columns that look like scores. Probabilities must sum to 1 in each
    row, unless ``--normalise`` is given.

    - Scores may be paired with classes as ``{"cat": 0.2}``, ``[{"label": "cat", "score": 0.2}]``,
      ``[("cat", 0.2)]`` or ``__label__cat 0.2``, in two lists, or in ranked columns ``class_1``, ``prob_1``.
      They become columns such as ``probs.cat``. Of ids and names, those that the labels use are taken. The
      cells may be JSON, Python text or Parquet's own types.
    - An array or key ``classes`` in ``.npz`` or JSON gives each score column's class. So does a predicted
      class that always follows the top score. ``--positive`` never reorders several columns.
    - A hard prediction or a top score beside the probabilities is ignored.
    - A file with a row for each case and class becomes one row for each case, also in what ``apply`` writes.
    - A calibrator that was fitted on a predicted class and its confidence needs both in Python and in the
      exports too. If only the top few classes are listed, only that confidence can be calibrated.
    - Several columns that all rise with one label are different models. They need ``--combine`` or
      ``--compare``.
    - With ``--combine``, a column may hold a judge's word, spelt as the two labels are. The later word in the
      alphabet is read as 1 and the other as 0, which is what exports take. Any other word is a missing score.
    - If ``--weight`` names whole numbers and the rows look like a tally, a doubt asks which they are. Give
      the column to ``--count``, or add ``--count 1`` to say that they are relative weights.

    **Many labels.** A prefix that all the columns share is dropped, so the label of ``y_jazz`` is ``jazz``.
    One column may also hold lists of 0 and 1. A column of 1 (or ``x``) and empty cells, with no 0, needs
    ``--blank no`` or ``--blank unknown``. In a column that lists labels, an empty cell means that the row has
    none, unless you give ``--blank unknown``. ``--ignore-label`` makes a mark such as ``-1`` unknown, or
    drops a word for no label such as ``No Finding``.

    **Language models.** Top tokens may be ``[{"token": "Yes", "logprob": -0.1}]``, ``{"Yes": -0.1}``, two
    lists, or columns ``token_1``, ``logprob_1``. They are also found inside chat and text completions, the
    Responses API, Gemini, Ollama and llama.cpp. Of several choices, the first counts. A batch's output is
    paired with its labels by ``custom_id``, and a failed request has no score.

    - A class gets the sum over its spellings, and over the tokens that begin it and no other class, such as
      ``Neg`` for ``negative``. ``Yes`` and ``No`` stand for the labels 1 and 0. With more classes, ``A``,
      ``B``, ``C`` stand for 0, 1, 2 or for 1, 2, 3.
    - In a longer answer, a class counts if a cue such as ``Answer:`` or ``the verdict is`` precedes it, if it
      opens the answer, or if it is the last sentence. Punctuation or the end must follow it, so "no doubt"
      does not count. These places must agree, unless the answer ends with a cue such as ``Answer:`` and a
      class. An opening class needs a cue if another class is also named. Text before ``</think>`` is ignored.
      A denied or quoted answer does not count, as in "I don't think the answer is B". Nor does a class that
      is the question, as in ``Correct: no``.
    - A class outside the top tokens gets the most that it could have had, which is the least listed token's
      probability or its share of what is left. A one-word answer that lists no class gives equal chances.
    - Samples from lm-evaluation-harness (``--log_samples``) give each option's log-likelihood, not divided by
      its length. The classes are the options' positions.
    - An answer agrees with its key whatever marks surround it, as in ``(B)`` or ``B.``. If the columns have
      unusual names, give ``--predicted`` and ``--label``.
    - For a free-form answer in ``response``, ``response.answer`` is its text, for ``--predicted``, and
      ``response.answer_logprob`` is the log-probability of all of it.

    **Large files.** The layout is worked out on 50,000 rows drawn from the whole file, so the rows may come
    in any order. Counts are kept for each segment and day, and frequent ties, 0 and 1 keep their exact
    scores. Many segments and days make the bins wider, and then ``period`` replaces the days. If several
    thousand combinations remain, a sample is drawn instead. A sample favours rare labels and heavy rows, and
    is smaller if the rows are wide. With ``--group`` it holds whole groups, except that groups of over 500
    rows are drawn in part, and rare labels add single rows of other groups.

    **Limits.** A limit that a file's metadata shows is checked before any row is read.

    - A file may have 25,000 columns, which are recognised by their first 200 rows.
    - A list in one cell may have 300,000 values, and a line of text 16 Mi characters.
    - The encoding is judged by the first 128 MiB. A later byte that does not fit needs ``--encoding``.
    - Columns that are held whole in memory may take 2 GiB and 200 million cells.
    - A JSON document that is not JSON Lines may have 256 Mi characters.
    - Unpacked, an ``.npz`` may take 2 GiB, and an xlsx 256 MiB and 10 million cells. Text may unpack to 200
      times its size, or to 64 MiB if that is more.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "a.csv").write_text("label,p_bad\\nbad,0.9\\ngood,0.2\\n")
    ...     print(read_rows(Path(folder, "a.csv"), FileOptions()).description)
    Read 2 rows: the probabilities of 'bad' from 'p_bad', and the labels from 'label'.
    """
    if schema is not None:
        if options.multi_label and not schema.many_labels:
            raise InputError("The calibrator is for one label in each row, so leave out --multi-label.")
        if options.combine and not schema.scores:
            raise InputError("The calibrator takes one score, so leave out --combine.")
        kind = options.input_kind or "probabilities"
        schema = schema.as_told(kind, given_classes(options), options.positive, options.normalise)
        options = replace(options, multi_label=schema.many_labels)
    options.check()
    usual = [*USUAL_NAMES, *((schema and schema.columns) or ()), *filter(None, [options.events])]
    table = open_scores(Path(path), options, options.label.split(",") if options.label else usual, schema)
    counted, options = with_counts(table, options, schema)
    table, large = counted, large if counted is table else "load"
    truth: list[str] = []
    if options.labels_from is not None:
        table, truth = joined_to_labels(table, options)
        table = table if unlabelled else only_chosen(table)
    elif options.events:
        classes = given_classes(options) or [0, 1]
        if schema is not None:
            classes = schema.classes.tolist()[:: -1 if schema.positive == 0 else 1]
        table, truth = by_outcome(table, options, classes)
    elif options.label:
        truth = label_columns(table, options.label)
    elif isinstance(fitted_label, str) and table.matches(fitted_label):
        options = replace(options, label=fitted_label)
        truth = label_columns(table, fitted_label)
    table, options, truth = with_outcomes(table, options, schema, truth)
    table, options = with_sampling_weights(table, options)
    if schema is None:
        layout = TableLayout.of_flags(table, options)
    else:
        layout = TableLayout.of_fit(table, options, schema, truth)
    rows = _read(FirstReading(layout, options, truth), schema, unlabelled, large)
    # The cells as text are several times the scores' size, and Arrow would keep their memory.
    del table, counted, layout
    pa.default_memory_pool().release_unused()
    return replace(rows, findings=tuple(doubt.for_commands() for doubt in rows.findings))


def _read(reading: FirstReading, schema: Schema | None, unlabelled: bool, large: Large) -> ScoredRows:
    """A large file's layout is worked out on some of its rows, and then all of them are read by it."""
    draw = Draw(reading.table, lambda: reading.truth)
    reading.layout = reading.layout if large == "load" else replace(reading.layout, table=draw.table)
    rows = reading.first(unlabelled) if schema is None else reading.later(schema, unlabelled)
    if not reading.table.is_part:
        return rows
    found = reading.layout, reading.options, reading.truth, rows, schema or reading.schema
    return Stream(draw, *found, unlabelled).rows(large)
