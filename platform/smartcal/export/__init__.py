"""An export is a calibrator in a form that runs without SmartCal.

Every form follows from the maps' own NumPy code, which is traced into a few operations. ONNX and torch run
those on whole tensors. SQL and Python spell them out number by number, and are refused above 400,000
operations for each row.

**Bad rows.** A row is bad if it has a missing score, a probability outside 0 to 1, probabilities that do not
sum to 1, a logit of +inf, or only logits of −inf. Its decision is −1, it is not accepted, and its set is
empty. In SQL its decision and its set are NULL.

**Python.** ``CLASSES``, ``COLUMNS`` and ``INPUT_KIND`` say what the module was fitted on. Its segments are a
dict, a list or a single value. The library runs this same code when it is given one row of two classes as a
list or a NumPy array of floats, unless the calibrator uses segments. On one row, NumPy is several times
slower.

**SQL.** The query has no closing semicolon, and quotes every name. With two classes one score column is
enough, unless the fit had two logits. Its name is read as the library reads it to tell which class it scores.
A default calibrator for two classes is one ``CASE`` expression and a few checks. A blend for 100 classes
takes megabytes, which a database needs tens of seconds to plan. A query is refused if a step needs over 1,600
columns, as some blends for 50 classes do. It is also refused above 5 million characters, or 1 million in
BigQuery, Snowflake and Spark. If the sets make a query too large, export the classifier's ``calibrator_`` for
the probabilities alone.

- PostgreSQL refuses a name of over 63 bytes.
- SQLite must be 3.38 or later, built with its math functions.
- Spark must be 4 or later, for ``SELECT * EXCEPT``. It refuses ``${`` in a name. A query of very many steps
  may need a higher ``spark.sql.analyzer.maxIterations``, and its first line then gives the statement to run.
- SQLite, DuckDB, Spark and BigQuery refuse classes that differ only in case. BigQuery also refuses
  punctuation that its column names cannot hold.
- The queries for BigQuery and Snowflake have only been parsed, by sqlglot. In those two and in Spark, the
  results pass through a table function. Otherwise a filter on an added column would make the planner write
  out every step again.

**ONNX.** The metadata holds ``classes``, ``columns``, ``input_kind`` and ``segments`` as JSON. Each input
``segment_N`` has shape (n,). It holds strings, or float64 for a column that was cut into bands. A missing
value is the empty string or NaN. The output ``decision`` holds (n,) positions in ``classes``, ``accepted``
holds (n,) booleans, and ``sets`` holds (n, K) booleans. torch gives the same types. A fit on one score column
puts that column's class last. If its two classes are then not in sorted order, ``scores`` is that one column,
(n, 1), because two columns could be given in either order.

**Joining to a model.** The model's scores may have any floating-point type, or be the dicts that the
converters of scikit-learn and LightGBM make. After a fit on one score, one for each row is enough. A
calibrator of several scores takes the outputs that have its scores' names. An opset older than the
calibrator's is converted, and a newer one is kept. Weights in a separate file are copied into the export.
Above ONNX's limit of 2 GB they go into a second file, whose name adds ``.data`` to the export's. The kind of
score is checked where the model ends in a softmax, a sigmoid, a log-softmax, a linear layer with a bias, or a
classifier that gives probabilities. The classes' names are checked where a classifier's node lists them. A
calibrator that takes only one column joins a model with two only if the graph names them.

**Many labels.** Each form takes one score for each label, and gives one probability for each. A rule gives a
decision and an acceptance for each label. These are lists of booleans in Python, and have shape (n, L) in
ONNX and torch. SQL has ``calibrated_decision_LABEL``, which is 1 or 0, and ``calibrated_accepted_LABEL``.

**A confidence.** Call ``predict_proba([confidence], predicted)`` in Python, and
``module(confidence, predicted)`` in torch. SQL reads the fitted columns, and calls an unnamed score column
``confidence``. In ONNX, ``scores`` holds 1 − confidence and the confidence.

A calibrator of two classes may have been fitted on a predicted class and its confidence. It takes the same
calls, with one dict in Python if there are segments too. In ONNX, ``scores`` is then (n, 1), beside the (n,)
strings ``predicted``. A predicted class that is neither of the two makes a bad row. Such a calibrator also
takes both classes' probabilities.

**Rules and sets.** Only a rule that can abstain has ``accepts`` and ``accepted``, and SQL's
``calibrated_decision`` is NULL where it abstains. The draw of APS and RAPS also breaks ties between labels.
It is an argument in Python and torch, an optional (n,) float64 input in ONNX, and a column in SQL. Where the
library breaks a tie with LAC's threshold at random, an export keeps the label, which can only add coverage.

**Segments.** A column that the fit found no use for may be given or left out. It keeps its place in a list,
and its number in ONNX. Values are matched to levels as follows.

- Text matches whatever its case, its spacing and the way that its accents are stored. A letter matches only
  a single letter, so ``Straße`` and ``STRASSE`` differ.
- The texts ``1.10`` and ``1.20`` do not match the levels ``1.1`` and ``1.2``, since they may be later
  versions. Where the levels do not look like versions, ``1.50`` does match ``1.5``.
  The texts ``1.200`` and ``2.00`` do match ``1.2`` and ``2``. If two levels are the same number,
  the column is matched as text only.
- A value of a numeric type has no zeros after its last decimal, so ``1.10`` in a ``numeric(5,2)`` is ``1.1``.
  Give ONNX such numbers without the zeros. Keep versions, and codes of over 15 digits, as text.
- Dates are in ISO order, and a time without a zone is in UTC.
- ONNX gives NaN where it cannot compare a number exactly. That is a number of over 15 digits that is not
  spelt as a level is, or one with an exponent in an unusual place, such as ``15e-1``.
- The library and the torch module refuse a batch in which far more values match no level than at the fit.
"""

from smartcal.export._counts import COUNT_COLUMNS, MEAN_WEIGHT, counts_query
from smartcal.export._dialects import DIALECTS, DialectName, dialect_named
from smartcal.export._one_row import one_row
from smartcal.export._targets import torch_module, write_export

__all__ = [
    "COUNT_COLUMNS",
    "DIALECTS",
    "MEAN_WEIGHT",
    "DialectName",
    "counts_query",
    "dialect_named",
    "one_row",
    "torch_module",
    "write_export",
]
