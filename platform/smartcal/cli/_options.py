"""Options that several commands share."""

from typing import Annotated

import typer

KbOption = Annotated[
    str | None,
    typer.Option(
        "--kb",
        envvar="SMARTCAL_KB",
        metavar="URL",
        help="The knowledge base: a PostgreSQL or SQLite URL. Default: a SQLite file in your data folder.",
    ),
]
