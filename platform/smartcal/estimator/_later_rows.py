"""Reads the rows of a fit that updates an earlier calibration, or keeps one."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from smartcal.calibration import Calibration
from smartcal.errors import InputError
from smartcal.estimator._earlier import check_levels_kept
from smartcal.inputs import (
    Sample,
    Schema,
    as_array,
    as_pandas,
    listing,
    named_columns,
    read_later_sample,
    segmented,
)


def read_for_earlier(
    earlier: Calibration,
    scores: ArrayLike,
    y: ArrayLike,
    reading: dict[str, Any],
    columns: dict[str, Any],
    *,
    learns: bool,
    sets_by_segment: bool,
    use_labels: bool,
) -> tuple[Sample, Schema]:
    """By the earlier schema, with any new segment levels. ``learns`` is false if the map is kept."""
    reading = dict(reading)
    if reading.pop("multi_label") != earlier.schema.many_labels:
        kind = "MultiLabelSmartCal" if earlier.schema.many_labels else "SmartCal"
        raise InputError(f"The earlier calibrator is for another kind of task. Update it with {kind}.")
    if reading.pop("several", False) != bool(earlier.schema.scores) and learns:
        kind = "StackedSmartCal" if earlier.schema.scores else "SmartCal"
        raise InputError(f"The earlier calibrator is for another number of scores. Update it with {kind}.")
    schema, segments = earlier.schema.as_told(**reading), columns.get("segments")
    if learns and earlier.has_rule and earlier.schema.positive not in (None, schema.positive):
        flagged = listing([schema.classes[earlier.schema.positive]])
        raise InputError(
            f"An update keeps the earlier rule, which is about {flagged}. Leave out positive=, or fit "
            "without start_from=."
        )
    sample = read_later_sample(schema, scores, y, **columns)
    codes = sample.scores.segments
    # An update may bring new levels. A map that is kept cannot learn them.
    if segments is None or not learns:
        earlier.check_segments(codes, segments)
    if segments is None or not (learns or schema.segmentation is None or sets_by_segment):
        return sample, schema
    known = schema.segmentation.names if schema.segmentation else ()
    if schema.rebuilds and schema.layout.predicted not in known:
        # The predicted class is then part of the score, and no segment.
        if (given := named_columns(segments)) is not None:
            segments = {name: given[name] for name in given if name != schema.layout.predicted}
        if not (given and segments) and not known:
            return sample, schema
    n_rows, predicted = len(as_array(as_pandas(y), "y")), schema.layout.predicted
    sample, found = segmented(
        sample,
        segments,
        n_rows,
        schema.segmentation,
        predicted=predicted,
        keep_known=not learns,
        use_labels=use_labels,
    )
    if codes is not None:
        check_levels_kept(earlier, found, sample, codes)
    return sample, replace(schema, segmentation=found)
