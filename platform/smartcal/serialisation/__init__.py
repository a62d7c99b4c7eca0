"""Stored files are versioned JSON documents, and each is written whole or not at all.

A calibrator file has these keys.

``format``, ``version``
    ``"smartcal.calibrator"`` and 3.
``made_by``
    The release of SmartCal that fitted it, or null if that is unknown.
``about``, ``notes``, ``doubts``
    How it was made, what limited the fit, and what was odd about its rows.
``schema``
    The task, and how rows are read. See below.
``map``
    The fitted function.
``labels``
    With many labels, this takes the place of ``map``. Each label has an object with its own ``map`` of two
    classes, and perhaps its own ``decision``, ``summary`` and ``population``.
``decision``, ``conformal``
    A decision rule, and prediction sets. Each is present only if it was fitted.
``summary``
    Optional. Totals of the fitted rows, for monitoring.
``population``
    Optional. For each class it holds the share of the ``fitted`` rows and any ``stated`` base rate. It also
    holds the ``residual`` bias, the effective ``rows`` and the ``sampled`` counts, which base rates and
    updates use. It affects no output, because a stated base rate is already part of ``map``.
``check``
    Made-up ``scores``, any ``segments`` as levels, and their ``probabilities``. Loading refuses a file unless
    they agree to within 1e-7.
``sha256``
    A digest of the values of the keys from ``schema`` to ``population``. Another program may ignore it.

**The schema** has these keys.

``task``
    ``one_label``, ``many_labels``, ``several_scores`` or ``confidence``. In the last, the one score is the
    confidence in a predicted class, and the classes are ``wrong`` and ``right``.
``classes``
    The class of each output column or, with many labels, each label.
``positive``
    The position of the class that a bare base rate or a cut-off is about, or null.
``input_kind``, ``log_floor``
    The kind of score, and the least logarithm of a probability that logits may give.
``normalise``, ``width``
    Optional. Whether rows are divided by their sum, and the number of score columns that a row must have.
``centre``, ``unit``
    The scale of ratings. Each is a list with one entry, or with one for each of many labels. If they are
    absent, they are 0 and 1.
``extent``, ``bounded``
    Optional. Three rounded numbers and a boolean, which describe the fitted ratings. The library uses them to
    refuse later ratings on another scale. Exports do not make that check, and another program need not.
``scores``
    With several scores, the ``name`` and the schema of each. Their columns stand side by side in
    ``layout.columns`` and in ``check.scores``, where null is a missing score.
``like_probabilities``
    The share of the fitted rows of logits or percentages that looked like probabilities. It is used only to
    check input.
``layout.columns``, ``layout.outcomes``
    The names of the score columns and, with many labels, of the outcome columns. Either may be null.
``layout.lone_class``
    With two classes, the position of the class that a single unnamed score is for.
``layout.alone``
    Optional. True if the fit had one score column. If the classes are then not in sorted order, the library
    refuses two unnamed columns, whose order it cannot know.
``layout.predicted``
    The name of the column that holds the predicted class, or null. With the task ``one_label``, the one score
    column is the confidence c in that class, and the other class has 1 − c.
``segments``
    Null, or an entry for each segment column that the fit was given, in order.

**A segment column** that is not in use has only the key ``banded``, true or false, and merely keeps its
place. Skip such columns: the tables of maps and sets, and ``check.segments``, have entries only for the
others. A row's level is a number from 0, or −1 for a missing, rare or unseen value. A column in use has
these keys.

``name``
    Its name. A column without one is called ``segment``, or ``segment_0`` and so on.
``levels``
    For categories. A value's level is the position of the entry that it matches.
``edges``
    For amounts. A value's level is the number of edges below it.
``unmatched``
    The share of the fitted rows that had no level, with which later batches are compared. It is null if it
    came from a file of an older version.

**Versions 1 and 2** differ as follows. Version 1 also has no segments, labels, rules or ``keep_top``.

- ``made_by``, ``notes`` and ``doubts`` are absent. Any notes are in ``about``.
- The schema has ``columns`` in place of ``task``, ``positive`` and ``layout``. It has ``confidence: true``
  where the first segment column is the predicted class.
- ``schema.segments`` holds every column that was given, with every level, and without ``unmatched``. Saving
  such a file again drops the unused columns.
- In place of ``labels``, ``multi_label`` holds the columns' names, and the labels are the levels of the only
  segment column. One ``label_curves`` map holds the ``logit_curve`` of each label j, whose knots are at
  ``centres[j] + scales[j] * knots``.
- ``conformal.ranking`` is called ``conformal.map``.
- A cut-off is always about the second class.
- ``sha256`` leaves out ``summary`` and ``population``.
"""

from smartcal.serialisation._documents import (
    PathLike,
    atomic_write,
    canonical_json,
    open_document,
    read_document,
    stable_seed,
    stamp_document,
    write_document,
)

__all__ = [
    "PathLike",
    "atomic_write",
    "canonical_json",
    "open_document",
    "read_document",
    "stable_seed",
    "stamp_document",
    "write_document",
]
