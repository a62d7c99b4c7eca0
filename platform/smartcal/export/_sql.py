"""A calibrator as one SELECT, which adds the calibrated columns to those of a table.

SQL has no variables. A value that is used twice is therefore a column of a step, and the steps follow
one another in a WITH clause.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from smartcal.calibration import Calibration
from smartcal.errors import InputError
from smartcal.export._dialects import DEEP_STEPS, Dialect
from smartcal.export._graph import OPERATIONS, Pieces, spelt
from smartcal.export._program import given_segments, predicted_column, takes_lone_score
from smartcal.export._sql_terms import TINY, SqlTerms
from smartcal.export._terms import Term, Value, in_groups
from smartcal.inputs import Schema, listing, names_contradict

_PREFIX = "calibrated_"
# A search among more pieces than this nests its CASE expressions.
_MOST_BRANCHES = 16


class _Query:
    def __init__(self, calibration: Calibration, dialect: Dialect, terms: SqlTerms) -> None:
        self._calibration, self._dialect, self._terms = calibration, dialect, terms
        # Each input is read in the first step, where the table is in reach.
        inputs = [term for term in terms.ordered(terms.results) if term.op == "input"]
        roots = [*inputs, *inputs, *terms.results, *terms.outputs.get("decision", [])]
        named = terms.named(roots, lambda term: term.op in ("piecewise", "sql"))
        self._names: dict[Value, str] = {term: f"_sc{number}" for number, term in enumerate(named, 1)}
        self._uses = {term: self._named_in(term.inputs) for term in named}
        self.steps = self._fitting_steps()

    def _named_in(self, values: Sequence[Value]) -> set[Term]:
        found: set[Term] = set()
        for value in values:
            if isinstance(value, Term):
                found |= {value} if value in self._names else self._named_in(value.inputs)
        return found

    def _text(self, value: Value) -> str:
        if isinstance(value, Term):
            return self._names.get(value) or self._definition(value)
        return f"(1 = {value:d})" if isinstance(value, bool) else self._dialect.literal(value)

    def _definition(self, term: Term) -> str:
        op, operands = term.op, [self._text(operand) for operand in term.inputs]
        if op in ("input", "sql"):
            return term.data if op == "input" else term.data(*operands)
        if op == "piecewise":
            return self._dialect.as_double(self._search(term.data, operands[0], range(len(term.data.level))))
        text = spelt(OPERATIONS[op].sql, operands, dialect=self._dialect)
        # PostgreSQL would take a choice between two literals for a NUMERIC.
        literal = op == "where" and not any(isinstance(value, Term) for value in term.inputs[1:])
        return self._dialect.as_double(text) if literal else text

    def _search(self, pieces: Pieces, x: str, among: range) -> str:
        if len(among) == 1:
            return self._piece(pieces, x, among[0])
        size = math.ceil(len(among) / _MOST_BRANCHES)
        *parts, last = (among[start : start + size] for start in range(0, len(among), size))
        below = "<=" if pieces.side == "left" else "<"
        cases = ""
        for part in parts:
            edge = self._dialect.literal(float(pieces.edges[part[-1]]))
            cases += f"\n      WHEN {x} {below} {edge} THEN {self._search(pieces, x, part)}"
        return f"CASE{cases}\n      ELSE {self._search(pieces, x, last)} END"

    def _piece(self, pieces: Pieces, x: str, piece: int) -> str:
        level, start, slope = (float(part[piece]) for part in (pieces.level, pieces.start, pieces.slope))
        if slope == 0:
            return self._dialect.literal(level)
        run = f"({x} - {self._dialect.literal(start)})"
        if self._dialect.fails_on_underflow and abs(start) < TINY:
            run = f"GREATEST({run}, {self._dialect.literal(TINY**2 / abs(slope))})"
        return f"{self._dialect.literal(level)} + {run} * {self._dialect.literal(slope)}"

    def _steps(self, in_order: bool) -> list[tuple[list[Term], list[Term]]]:
        """What each step computes, and what it hands on from the step before.

        A term goes into the earliest step possible. ``in_order`` keeps it from overtaking other terms,
        which takes more steps and fewer columns.
        """
        step_of: dict[Term, int] = {}
        last_use: dict[Term, int] = {}
        latest = 0
        for term, uses in self._uses.items():
            step = 1 + max((step_of[used] for used in uses), default=-1)
            step_of[term] = max(step, latest) if in_order and uses else step
            latest = max(latest, step)
            for used in uses:
                last_use[used] = max(last_use.get(used, 0), step_of[term])
        last_use |= dict.fromkeys(self._named_in(self._terms.results), latest + 1)
        steps: list[tuple[list[Term], list[Term]]] = [([], []) for _ in range(latest + 1)]
        for term, step in step_of.items():
            steps[step][0].append(term)
            for later in range(step + 1, last_use.get(term, 0)):
                steps[later][1].append(term)
        return steps

    def _fitting_steps(self) -> list[tuple[list[Term], list[Term]]]:
        for in_order in (False, True):
            steps = self._steps(in_order)
            widest = max(len(new) + len(kept) for new, kept in steps)
            if widest <= self._dialect.most_columns:
                return steps
        raise _too_large(self._dialect, f"{widest:,} columns", self._dialect.most_columns)

    def _added(self, read: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each added column's name and expression, given an expression for each of the results."""
        schema, remaining = self._calibration.schema, iter(read)
        outputs = {key: [next(remaining) for _ in values] for key, values in self._terms.outputs.items()}
        names = schema.classes.tolist()
        for name, proba in zip(names, outputs["probabilities"], strict=True):
            yield f"{_PREFIX}p_{name}", proba
        suffixes = [f"_{name}" for name in names] if schema.many_labels else [""]
        accepted = outputs.get("accepted", [])
        for at, decision in enumerate(outputs.get("decision", [])):
            choice = self._label(decision, [0, 1] if schema.many_labels else names)
            yield (
                f"{_PREFIX}decision{suffixes[at]}",
                f"CASE WHEN {accepted[at]} THEN {choice} END" if accepted else choice,
            )
        for suffix, stands in zip(suffixes, accepted, strict=False):
            yield f"{_PREFIX}accepted{suffix}", f"COALESCE({stands}, 1 = 0)"
        for name, inside in zip(names, outputs.get("sets", []), strict=False):
            yield f"{_PREFIX}in_set_{name}", inside

    def _label(self, position: str, names: list[Any]) -> str:
        as_numbers = all(type(name) in (int, float) for name in names)
        labels = [repr(name) if as_numbers else self._dialect.string(str(name)) for name in names]
        return f"CASE {position}{''.join(f' WHEN {at} THEN {label}' for at, label in enumerate(labels))} END"

    def _select(self, first: str, read: Sequence[str]) -> str:
        added = list(self._added(read))
        keys = [name if self._dialect.case_sensitive else name.lower() for name, _ in added]
        if len(set(keys)) < len(keys):
            same = [name for (name, _), key in zip(added, keys, strict=True) if keys.count(key) > 1]
            raise InputError(
                f"{self._dialect.title} cannot tell the columns {listing(same)} apart. Rename those "
                "classes, or export to .py or .onnx."
            )
        return ",\n  ".join(
            [f"SELECT {first}", *(f"{text} AS {self._dialect.name(name)}" for name, text in added)]
        )

    def _all_but(self, terms: list[Term]) -> str:
        names = ", ".join(self._names[term] for term in terms)
        return f"* {self._dialect.exclude} ({names})" if terms else "*"

    def text(self, table: str) -> str:
        dialect, clauses = self._dialect, []
        held: list[Term] = []
        source = f" FROM {table} AS t" if dialect.exclude else ""
        for number, (new, kept) in enumerate(self.steps, 1):
            if dialect.exclude:
                passed = self._all_but(sorted(set(held) - set(kept), key=self._names.__getitem__))
            else:
                passed = ", ".join(self._names[term] for term in kept)
            items = [passed, *(f"{self._definition(term)} AS {self._names[term]}" for term in new)]
            select = ",\n    ".join(filter(None, items))
            clauses.append(f"_sc_step{number} AS (SELECT {select}{source}{dialect.barrier})")
            held, source = kept + new, f"\n    FROM _sc_step{number}"
        steps, source = "WITH\n  " + ",\n  ".join(clauses), f"FROM _sc_step{len(clauses)}"
        results = [self._text(value) for value in self._terms.results]
        if dialect.through:
            types = [
                "BOOLEAN" if key in ("accepted", "sets") else dialect.double
                for key, values in self._terms.outputs.items()
                for _ in values
            ]
            read = [dialect.result.format(at=at, type=kind) for at, kind in enumerate(types)]
            fields = ", ".join(f"{text} AS r{at}" for at, text in enumerate(results))
            through = dialect.through.format(values=", ".join(results), fields=fields)
            select = self._select(f"_sc_row.{self._all_but(held)}", read)
            return f"{steps}\n{select}\n{source} AS _sc_row{through}"
        if dialect.exclude:
            return f"{steps}\n{self._select(self._all_but(held), results)}\n{source}"
        if not dialect.lateral_joins:
            # The argument of a table-valued function is the only subquery in FROM that may read t's row.
            # QUOTE keeps every digit of a number, where JSON_ARRAY keeps 15.
            cells = in_groups(
                [f"QUOTE({text})" for text in results],
                lambda group: "(" + " || ',' ||\n    ".join(group) + ")",
            )
            select = self._select("t.*", [f"JSON_EXTRACT(c.value, '$[{at}]')" for at in range(len(results))])
            row = f"{steps}\n  SELECT '[[' || LOWER({cells}) || ']]' {source}"
            return f"{select}\nFROM {table} AS t CROSS JOIN JSON_EACH(({row}\n)) AS c"
        select = self._select("", results).replace("SELECT ,", "SELECT", 1)
        return f"SELECT t.*, c.*\nFROM {table} AS t CROSS JOIN LATERAL ({steps}\n{select}\n{source}) AS c"


def _too_large(dialect: Dialect, size: str, most: int) -> InputError:
    return InputError(
        f"This calibrator's query needs {size}, over the {most:,} allowed for {dialect.title}. Export it to "
        ".onnx or .py, or fit a smaller one, such as temperature or link."
    )


def _score_columns(schema: Schema, given: Sequence[str] | None) -> Sequence[str]:
    """The table's score columns: one for each class in their order, or a lone one."""
    names, fitted = schema.classes.tolist(), schema.columns
    if schema.task == "several_scores":
        columns = list(
            fitted or () if given is None else [given] if isinstance(given, str) else map(str, given)
        )
        if len(set(columns)) == len(columns) == schema.width:
            return fitted if fitted and sorted(columns) == sorted(fitted) else columns
        raise InputError(
            f"columns must name one for each of {listing(fitted)}, in that order; got {listing(columns)}."
        )
    if given is None and schema.confidence:
        return fitted or ["confidence"]
    if given is None and schema.width < len(names):
        return fitted or ["score"]
    if given is None:
        word = {"probabilities": "p", "logits": "logit"}.get(schema.input_kind, "score")
        return fitted or [f"{word}_{name}" for name in names]
    columns = [given] if isinstance(given, str) else [str(name) for name in given]
    if fitted and sorted(columns) == sorted(fitted):
        return fitted
    if len(columns) == 1 and (takes_lone_score(schema) or schema.width == 1):
        return columns
    if schema.width < len(names):
        raise InputError(f"columns must name the one score column; got {listing(columns)}.")
    if len(set(columns)) == len(columns) == len(names) and not names_contradict(columns, names):
        return columns
    lone = ", or one of them alone" if takes_lone_score(schema) else ""
    raise InputError(
        f"columns must name the score column of each of {listing(names)}, in that order{lone}; "
        f"got {listing(columns)}."
    )


def _check_segments(schema: Schema, segments: Mapping[str, str]) -> None:
    """The names of columns that the fit found no use for are not kept, so as many unknown ones may pass."""
    names = [name for name, _ in given_segments(schema)]
    known = [*filter(None, names), *(column.name for column in [predicted_column(schema)] if column)]
    if not isinstance(segments, Mapping) or len(set(segments) - set(known)) > names.count(None):
        raise InputError(
            f"segments= must pair fitted names ({listing(known) or 'there are none'}) with the table's; "
            f"got {segments!r}."
        )


def sql_query(
    calibration: Calibration,
    dialect: Dialect,
    table: str,
    columns: Sequence[str] | None,
    segments: Mapping[str, str],
    draw: str | None,
) -> str:
    """The query, with no closing semicolon, so that it can be the body of a view or a subquery."""
    _check_segments(calibration.schema, segments)
    terms = SqlTerms(calibration, dialect, _score_columns(calibration.schema, columns), segments, draw)
    query = _Query(calibration, dialect, terms)
    text = query.text(dialect.table(table))
    if dialect.allow_depth and (depth := len(query.steps)) > DEEP_STEPS:
        setting = dialect.allow_depth.format(passes=5 * depth)
        text = f"{dialect.comment(f'If Spark reports too many iterations, first run: {setting}')}\n{text}"
    if len(text) > dialect.most_characters:
        raise _too_large(dialect, f"{len(text):,} characters", dialect.most_characters)
    return f"{text}\n{dialect.comment('A row of missing or impossible scores gets NULL.')}\n"
