"""``smartcal serve``."""

import logging
from typing import Annotated, Any

import typer

from smartcal.cli._options import KbOption


def _limit(help_text: str) -> Any:
    return typer.Option(min=1, metavar="N", help=help_text)


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Unless it is loopback, SMARTCAL_TOKEN must be set.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 picks a free one.")
    ] = 8000,
    workers: Annotated[
        int, typer.Option(min=0, metavar="N", help="Tuning jobs that this replica runs at once.")
    ] = 1,
    max_body_mb: Annotated[
        int, _limit("The largest request in MiB, before or after it is decompressed.")
    ] = 64,
    max_rows: Annotated[int, _limit("The most rows in a request, whatever their counts.")] = 1_000_000,
    max_classes: Annotated[int, _limit("The most score columns in a request.")] = 1000,
    max_budget: Annotated[int, _limit("The most calibrator settings that a job may try.")] = 200,
    max_queue: Annotated[int, _limit("The most jobs that may be queued or running, over all replicas.")] = 32,
    max_job_seconds: Annotated[int, _limit("A job that runs longer fails.")] = 3600,
    stall_seconds: Annotated[int, _limit("A transfer that moves under 64 KiB in this time is dropped.")] = 10,
    lease_seconds: Annotated[
        int, typer.Option(min=2, metavar="N", help="How long after a replica dies its job is run again.")
    ] = 30,
    kb: KbOption = None,
) -> None:
    """Answer recommendations and run tuning jobs over HTTP."""
    options = dict(locals())
    from smartcal.service import server

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("smartcal.service").setLevel(logging.INFO)
    server.serve(**options)


def register(app: typer.Typer) -> None:
    app.command()(serve)
