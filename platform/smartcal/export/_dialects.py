"""How the SQL dialects differ. sqlglot quotes names and text, and is imported only then."""

import math
from dataclasses import dataclass
from typing import Literal

from smartcal.errors import InputError
from smartcal.inputs import check_choice
from smartcal.version import VERSION

#: Spark takes two or three passes to resolve each step of a query, and by default gives up after 100.
DEEP_STEPS = 30

DialectName = Literal["postgresql", "sqlite", "duckdb", "bigquery", "snowflake", "spark"]


@dataclass(frozen=True)
class Dialect:
    """The limits are below the database's own, or where planning a query takes about a minute."""

    title: str
    #: sqlglot's name for it, and the name of its 64-bit float type.
    sqlglot: str
    double: str
    #: A column of any type as text, with every digit of a number and the offset of a time.
    as_text: str
    #: Whether a text matches a regular expression.
    regex: str = ""
    #: A uniform draw from 0 to 1.
    random: str = "RANDOM()"
    #: The character with a ``code``, or with the escaped ``utf8`` bytes.
    code_point: str = "CHR({code})"
    #: Whether a column has a type of fixed decimals, whose text is padded with zeros.
    is_padded: str = ""
    #: The word that leaves columns out of ``*``. A dialect without one computes in a subquery for each row.
    exclude: str | None = None
    #: Ends a step, so that the planner does not paste its expressions into every use of them.
    barrier: str = ""
    #: Where there is no barrier, the results pass through a table function, which a filter cannot enter. It
    #: takes their ``values``, or the same as named ``fields``, and gives the row ``_sc``.
    through: str = ""
    #: The result ``at`` a position in that row, which has a ``type``.
    result: str = "_sc.r{at}"
    #: Tells the planner that the table ``{}`` of a join is small.
    broadcast: str = ""
    #: A float, given its digits with an exponent.
    float_form: str = "{}"
    greatest: str = "GREATEST"
    least: str = "LEAST"
    #: What no name or text may hold: Spark replaces ${...} before it parses a query, also between quotes.
    unquotable: tuple[str, ...] = ("\0",)
    #: Whether any column may hold text, and booleans are numbers.
    loosely_typed: bool = False
    lateral_joins: bool = True
    #: Characters that a column's name cannot hold.
    forbidden: str = ""
    case_sensitive: bool = False
    #: Whether a result too small for a float is an error, rather than 0.
    fails_on_underflow: bool = False
    most_name_bytes: int = 255
    most_columns: int = 1600
    #: What to run before a query of over `DEEP_STEPS` steps, given a number of ``passes`` that is enough.
    allow_depth: str = ""
    most_characters: int = 1_000_000
    tested: bool = False

    def name(self, name: str, *, column: bool = True) -> str:
        """A quoted identifier."""
        from sqlglot import exp

        if not name or (column and any(letter in self.forbidden for letter in name)):
            self._refuse(name, "cannot hold the name")
        if len(self._checked(name).encode()) > self.most_name_bytes:
            self._refuse(name, f"takes at most {self.most_name_bytes} bytes in a name, so it cannot hold")
        return exp.to_identifier(name, quoted=True).sql(self.sqlglot)

    def table(self, name: str) -> str:
        return ".".join(self.name(part, column=False) for part in name.split("."))

    def literal(self, value: float) -> str:
        if math.isnan(value):
            return "NULL"
        # Without an exponent, several dialects would read a decimal of fixed precision.
        return self.float_form.format(repr(value) if "e" in repr(value) else f"{value!r}e0")

    def comment(self, about: str) -> str:
        untested = (
            "" if self.tested else " This dialect is untested: compare a sample with SmartCal's result."
        )
        return f"/* Written by SmartCal {VERSION} for {self.title}. {about}{untested} */"

    def string(self, text: str) -> str:
        """A text literal. A backslash stands apart, since a server's setting may decide what it means."""
        from sqlglot import exp

        parts = (exp.Literal.string(part).sql(self.sqlglot) for part in self._checked(text).split("\\"))
        return " || {} || ".format(self.character("\\")).join(parts)

    def character(self, letter: str) -> str:
        """One character, in a form that an editor shows and leaves alone."""
        if letter == " " or (letter.isalpha() and letter.isascii()):
            return f"'{letter}'"
        utf8 = "".join(f"\\x{byte:02x}" for byte in letter.encode())
        return self.code_point.format(code=ord(letter), utf8=utf8)

    def as_double(self, value: str) -> str:
        return f"CAST({value} AS {self.double})"

    def number(self, column: str, unreadable: float = math.nan) -> str:
        """A column as floats. Text that is no number is ``unreadable``, or stops the query."""
        number = self.as_double(column)
        if not self.loosely_typed:
            return number
        # SQLite casts any text to a number, which is 0 if the text is none.
        other = f"WHEN TRIM({column}) <> '' THEN {self.literal(unreadable)} " * (not math.isnan(unreadable))
        return f"CASE WHEN {number} = {column} THEN {number} {other}END"

    def text_of(self, column: str) -> str:
        """A column as the library spells its values, so that a decimal 1.10 is 1.1."""
        text = self.as_text.format(column)
        if not self.is_padded:
            return text
        padded = f"{self.is_padded.format(column)} AND {self.matches(text, '-?[0-9]+[.][0-9]+')}"
        short = self.trim(self.trim(text, "'0'", "TRAILING"), "'.'", "TRAILING")
        return f"CASE WHEN {padded} THEN {short} ELSE {text} END"

    def matches(self, text: str, pattern: str) -> str:
        # Snowflake has no groups that do not capture.
        return self.regex.format(text, self.string(f"^{pattern.replace('(?:', '(')}$"))

    def trim(self, text: str, characters: str, end: str | None = None) -> str:
        from sqlglot import exp

        return exp.Trim(this=exp.var(text), expression=exp.var(characters), position=end).sql(self.sqlglot)

    def _checked(self, text: str) -> str:
        if any(part in text for part in self.unquotable) or any("\ud800" <= c <= "\udfff" for c in text):
            self._refuse(text, "cannot hold the text")
        return text

    def _refuse(self, text: str, reason: str) -> None:
        raise InputError(
            f"{self.title} {reason} {text!a}. Rename that class, column or table, or export to .py or .onnx."
        )


DIALECTS: dict[str, Dialect] = {
    "postgresql": Dialect(
        "PostgreSQL",
        "postgres",
        "DOUBLE PRECISION",
        # JSON spells a date in the ISO way whatever the session's DateStyle is.
        "CASE WHEN CAST(PG_TYPEOF({0}) AS TEXT) ~ '^(date|timestamp)' THEN TO_JSON({0}) #>> '{{}}' "
        "ELSE CAST({0} AS TEXT) END",
        "{} ~ {}",
        code_point="E'{utf8}'",
        is_padded="CAST(PG_TYPEOF({}) AS TEXT) = 'numeric'",
        barrier=" OFFSET 0",
        case_sensitive=True,
        fails_on_underflow=True,
        most_name_bytes=63,
        most_characters=5_000_000,
        tested=True,
    ),
    "sqlite": Dialect(
        "SQLite",
        "sqlite",
        "REAL",
        "CASE TYPEOF({0}) WHEN 'real' THEN QUOTE({0}) ELSE CAST({0} AS TEXT) END",
        random="(RANDOM() & 9007199254740991) / 9007199254740992.0",
        code_point="CHAR({code})",
        barrier=" LIMIT -1 OFFSET 0",
        greatest="MAX",
        least="MIN",
        loosely_typed=True,
        lateral_joins=False,
        most_name_bytes=10_000,
        most_characters=5_000_000,
        tested=True,
    ),
    "duckdb": Dialect(
        "DuckDB",
        "duckdb",
        "DOUBLE",
        "CAST({} AS VARCHAR)",
        "REGEXP_MATCHES({}, {})",
        is_padded="TYPEOF({}) LIKE 'DECIMAL%'",
        exclude="EXCLUDE",
        most_name_bytes=10_000,
        most_characters=5_000_000,
        tested=True,
    ),
    "bigquery": Dialect(
        "BigQuery",
        "bigquery",
        "FLOAT64",
        "CAST({} AS STRING)",
        "REGEXP_CONTAINS({}, {})",
        "RAND()",
        exclude="EXCEPT",
        through=" CROSS JOIN UNNEST([STRUCT({fields})]) AS _sc",
        forbidden='!"$()*,./;?@[\\]^`{}~\n\r',
    ),
    "snowflake": Dialect(
        "Snowflake",
        "snowflake",
        "DOUBLE",
        "CAST({} AS VARCHAR)",
        "REGEXP_LIKE({}, {})",
        "UNIFORM(0::FLOAT, 1::FLOAT, RANDOM())",
        is_padded="SYSTEM$TYPEOF({}) LIKE 'NUMBER%'",
        exclude="EXCLUDE",
        through=", LATERAL FLATTEN(INPUT => ARRAY_CONSTRUCT(ARRAY_CONSTRUCT({values}))) AS _sc",
        result="_sc.value[{at}]::{type}",
        float_form="'{}'::DOUBLE",
        case_sensitive=True,
    ),
    "spark": Dialect(
        "Spark 4",
        "spark",
        "DOUBLE",
        "CASE TYPEOF({0}) WHEN 'timestamp' THEN DATE_FORMAT(CAST({0} AS STRING), 'yyyy-MM-dd HH:mm:ssxxx') "
        "ELSE CAST({0} AS STRING) END",
        "{} RLIKE {}",
        "RAND()",
        "'\\U{code:08x}'",
        is_padded="TYPEOF({}) LIKE 'decimal%'",
        exclude="EXCEPT",
        through=" LATERAL VIEW INLINE(ARRAY(STRUCT({fields}))) _sc",
        broadcast="/*+ BROADCAST({}) */ ",
        allow_depth="SET spark.sql.analyzer.maxIterations = {passes}",
        unquotable=("\0", "${"),
        tested=True,
    ),
}


def dialect_named(name: str) -> Dialect:
    check_choice("dialect", name, tuple(DIALECTS))
    return DIALECTS[name]
