"""What the commands that use the knowledge base share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from smartcal_kb import Store

KbOption = Annotated[
    str | None,
    typer.Option(
        "--kb",
        envvar="SMARTCAL_KB",
        metavar="URL",
        help="The knowledge base, as a PostgreSQL or SQLite URL. Default: a SQLite file in your data folder.",
    ),
]


def open_store(
    kb: str | None, *, create: bool = False, upgrade: bool = False, patient: bool = False
) -> "Store":
    """A ``patient`` store waits out a short outage."""
    from smartcal_kb import Store  # the light install lacks it

    return Store(kb, create=create, upgrade=upgrade, patience=60 * patient)
