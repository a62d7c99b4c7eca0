"""Moves many rows at once, by each database's fastest route."""

import io
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import pyarrow as pa
import pyarrow.csv
from sqlalchemy import Connection, Select, Table

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
_FETCH_ROWS = 50_000


def plain_integers(values: Mapping[str, Any]) -> dict[str, Any]:
    """The drivers refuse NumPy's integers, or store them as blobs."""
    return {name: int(value) if isinstance(value, Integral) else value for name, value in values.items()}


def _arrow_schema(columns: Any) -> pa.Schema:
    return pa.schema([(column.name, _ARROW_TYPES[column.type.python_type]) for column in columns])


def _to_arrow(rows: Sequence[tuple], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(schema)))


def insert_rows(connection: Connection, table: Table, rows: Sequence[tuple]) -> None:
    """Insert tuples that hold every column of ``table``, in order."""
    if not rows:
        return
    cursor = connection.connection.cursor()
    if connection.dialect.name == "sqlite":
        cursor.executemany(f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(table.columns))})", rows)
        return
    text = io.BytesIO()
    pyarrow.csv.write_csv(_to_arrow(rows, _arrow_schema(table.columns)), text)
    with cursor.copy(f"COPY {table.name} FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write(text.getbuffer())


def read_table(connection: Connection, query: Select) -> pa.Table:
    """Read a query of numbers and text without keeping a Python object for each value."""
    schema = _arrow_schema(query.selected_columns)
    sql = str(query.compile(connection, compile_kwargs={"literal_binds": True}))
    cursor = connection.connection.cursor()
    if connection.dialect.name == "sqlite":
        cursor.execute(sql)
        chunks = iter(lambda: cursor.fetchmany(_FETCH_ROWS), [])
        # SQLite gives truth values as 0 and 1.
        given = pa.schema([f.with_type(pa.int8()) if f.type == pa.bool_() else f for f in schema])
        return pa.concat_tables([given.empty_table(), *(_to_arrow(rows, given) for rows in chunks)]).cast(
            schema
        )
    text = io.BytesIO()
    with cursor.copy(f"COPY ({sql}) TO STDOUT (FORMAT csv, HEADER)") as copy:
        text.writelines(copy)
    text.seek(0)
    return pyarrow.csv.read_csv(
        text,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
