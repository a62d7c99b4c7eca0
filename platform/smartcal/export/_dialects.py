"""How the SQL dialects differ, and how names and text are quoted in each."""

from dataclasses import dataclass
from typing import Literal

from smartcal.errors import InputError

DialectName = Literal["postgresql", "sqlite", "duckdb", "bigquery", "snowflake", "spark"]


@dataclass(frozen=True)
class Dialect:
    """The limits are below the database's own, or where planning a query takes about a minute."""

    title: str
    #: The names of the 64-bit float type and of the text type.
    double: str
    text: str
    #: The word that leaves columns out of ``*``. A dialect without one computes in a subquery for each row.
    exclude: str | None = None
    #: Ends a step, so that the planner does not paste its expressions into every use of them.
    barrier: str = ""
    greatest: str = "GREATEST"
    least: str = "LEAST"
    quote: str = '"'
    backslash_escapes: bool = False
    #: Starts a literal in which a backslash escapes, where a server's setting decides that for plain ones.
    escape_prefix: str = ""
    #: Whether ${...} is replaced before the query is parsed, also between quotes.
    substitutes_variables: bool = False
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
    most_characters: int = 1_000_000
    tested: bool = False

    def name(self, name: str, *, column: bool = True) -> str:
        """A quoted identifier."""
        forbidden = self.forbidden if column else "`\\" if self.forbidden else ""
        if not name or any(letter in forbidden for letter in name):
            self._refuse(name, "cannot hold the name")
        if len(self._checked(name).encode()) > self.most_name_bytes:
            self._refuse(name, f"takes at most {self.most_name_bytes} bytes in a name, so it cannot hold")
        return self.quote + name.replace(self.quote, 2 * self.quote) + self.quote

    def string(self, text: str) -> str:
        """A text literal."""
        self._checked(text)
        if self.backslash_escapes or (self.escape_prefix and "\\" in text):
            escaped = text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
            if self.backslash_escapes:
                return "'" + escaped.replace("'", "\\'") + "'"
            return self.escape_prefix + "'" + escaped.replace("'", "''") + "'"
        return "'" + text.replace("'", "''") + "'"

    def _checked(self, text: str) -> str:
        substituted = self.substitutes_variables and "${" in text
        if substituted or any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in text):
            self._refuse(text, "cannot hold the text")
        return text

    def _refuse(self, text: str, reason: str) -> None:
        raise InputError(
            f"{self.title} {reason} {text!a}. Rename that class, column or table, or export to .py or .onnx."
        )


DIALECTS: dict[str, Dialect] = {
    "postgresql": Dialect(
        "PostgreSQL",
        "DOUBLE PRECISION",
        "TEXT",
        barrier=" OFFSET 0",
        escape_prefix="E",
        case_sensitive=True,
        fails_on_underflow=True,
        most_name_bytes=63,
        most_characters=5_000_000,
        tested=True,
    ),
    "sqlite": Dialect(
        "SQLite",
        "REAL",
        "TEXT",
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
        "DOUBLE",
        "VARCHAR",
        "EXCLUDE",
        most_name_bytes=10_000,
        most_characters=5_000_000,
        tested=True,
    ),
    "bigquery": Dialect(
        "BigQuery",
        "FLOAT64",
        "STRING",
        "EXCEPT",
        quote="`",
        backslash_escapes=True,
        forbidden='!"$()*,./;?@[\\]^`{}~\n\r',
    ),
    "snowflake": Dialect(
        "Snowflake", "DOUBLE", "VARCHAR", "EXCLUDE", backslash_escapes=True, case_sensitive=True
    ),
    "spark": Dialect(
        "Spark 4", "DOUBLE", "STRING", "EXCEPT", quote="`", backslash_escapes=True, substitutes_variables=True
    ),
}
