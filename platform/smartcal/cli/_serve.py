"""``smartcal serve``."""

import logging
import os
import socket
from typing import Annotated, Any

import typer

from smartcal.cli._options import KbOption
from smartcal.errors import InputError


def _limit(help_text: str) -> Any:
    return typer.Option(min=1, metavar="N", help=help_text)


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs SMARTCAL_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    workers: Annotated[
        int, typer.Option(min=0, metavar="N", help="Tuning jobs that this replica runs at once.")
    ] = 1,
    max_body_mb: Annotated[int, _limit("MiB in a request, also once unpacked.")] = 64,
    max_rows: Annotated[int, _limit("Rows in a request.")] = 1_000_000,
    max_classes: Annotated[int, _limit("Score columns in a request.")] = 1000,
    max_budget: Annotated[int, _limit("Settings that a job may try.")] = 200,
    max_queue: Annotated[int, _limit("Jobs queued or running, over all replicas.")] = 32,
    max_job_seconds: Annotated[int, _limit("A job that runs longer fails.")] = 3600,
    stall_seconds: Annotated[int, _limit("A transfer that moves under 64 KiB in this time is dropped.")] = 10,
    lease_seconds: Annotated[
        int, typer.Option(min=2, metavar="N", help="How long a dead replica's job waits to be run again.")
    ] = 30,
    kb: KbOption = None,
) -> None:
    """Answer recommendations and run tuning jobs over HTTP."""
    from smartcal.service import server

    token = os.environ.get("SMARTCAL_TOKEN", "").strip() or None
    if token is None and not server.is_loopback(host):
        raise InputError(
            f"Listening on {host!r} would open the service to other machines. Set SMARTCAL_TOKEN first."
        )
    if token is not None and not (token.isascii() and token.isprintable()):
        raise InputError("SMARTCAL_TOKEN must be printable ASCII, since it travels in an HTTP header.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error.strerror}") from error
    # asyncio sets this only on listeners of its own; without it every answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("smartcal.service").setLevel(logging.INFO)
    limits = (max_body_mb, max_rows, max_classes, max_budget, max_queue, max_job_seconds, stall_seconds)
    with listener:
        server.serve(listener, server.Settings(kb, token, workers, lease_seconds, *limits))


def register(app: typer.Typer) -> None:
    app.command()(serve)
