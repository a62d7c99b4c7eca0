"""What ``smartcal serve`` runs: the application, with one form for every error and a token on ``/v1``."""

import logging
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect
from threadpoolctl import threadpool_limits

from smartcal.errors import InputError
from smartcal.service._admission import AdmitRequests, BusyError, ClosingProtocol
from smartcal.service._child import LostError
from smartcal.service._messages import IDLE_SECONDS, RETRY_SECONDS, Health, problem_of
from smartcal.service._monitoring import MeasureRequests
from smartcal.service._requests import Settings
from smartcal.service._routes import problems, router
from smartcal.service._service import Service
from smartcal.service._tokens import PROOF_ROUTE, given_token, is_loopback, made_token, proof, token_path
from smartcal.service._warnings import routing_warnings
from smartcal.service._wire import JSON, TooLargeError, to_json
from smartcal.version import VERSION
from smartcal_kb.errors import KnowledgeBaseError, NotFoundError, QueueFullError, UnavailableError

_log = logging.getLogger("smartcal.service")

_STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    NotFoundError: 404,
    TooLargeError: 413,
    InputError: 422,
    RequestValidationError: 422,
    QueueFullError: 429,
    BusyError: 503,
    LostError: 503,
    KnowledgeBaseError: 503,
}
_LONGEST_MESSAGE = 2000
_DESCRIPTION = """\
## Requests and errors

A body is JSON, or an archive of the type `application/x-npz`, which is faster. That archive is what
`numpy.savez` writes, with an array for each field. Fields may also stand in a member named `options.json`.
Arrays of Python objects are refused. A field that is left out gets the library's default.

An error is JSON, with the cause in `detail` and its kind in `error_type`. No request can name a file, a URL
or SQL for the service to open.

## Sizes and load

A body may have `--max-body-mb`, also once it is unpacked, and one value for every 4 bytes of that limit. A
value in JSON counts twice, also in an answer. `--max-rows` counts the rows that are sent, whatever their
`counts`. An upload or an answer is dropped if it moves under 64 KiB in `--stall-seconds`.

A request reserves memory for its declared size before its body is read. Bodies over 1 MiB share three times
`--max-body-mb`. Smaller ones have 32 MiB of their own, so large uploads cannot crowd them out. While an
upload is stalled, other requests may use the memory reserved for it. A request that finds no room within 3
seconds gets the status 503.

A child process works on heavy requests one at a time, for up to 10 minutes each. These are large bodies,
requests with `counts`, and all assessments, rates, samples, drift checks, base-rate estimates and exports.
Add replicas to do more of them at once.
"""


class _Token(HTTPBearer):
    async def __call__(self, request: Request) -> None:  # type: ignore[override]
        sent, token = await super().__call__(request), request.app.state.token
        if sent is None or not secrets.compare_digest(sent.credentials.encode(), token.encode()):
            problem = "No token was sent" if sent is None else "The token is wrong"
            advice = (
                "Send the server's SMARTCAL_TOKEN, or else the token in the file that it named at its start, "
                "as `Authorization: Bearer TOKEN`."
            )
            raise HTTPException(401, f"{problem}. {advice}", {"WWW-Authenticate": "Bearer"})


_authorise = _Token(
    scheme_name="HTTPBearer",
    description="The server's SMARTCAL_TOKEN, or the token that it made.",
    auto_error=False,
)


async def _answer_error(_: Request, error: Exception) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    detail = str(error)
    if isinstance(error, RequestValidationError):
        detail = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    elif status == 503 and isinstance(error, KnowledgeBaseError):  # where it lives is for the log alone
        if not isinstance(error, UnavailableError):
            _log.error("%s", error)
        detail = "The knowledge base is not available. Try again shortly."
    problem: dict[str, Any] = {"error_type": "BusyError" if isinstance(error, BusyError) else None}
    if status in (413, 422):
        problem = problem_of(error if isinstance(error, InputError) else InputError(detail))
    body = to_json({"detail": detail[:_LONGEST_MESSAGE], **problem})
    return Response(body, status, {"Retry-After": str(RETRY_SECONDS)} if status in (429, 503) else None, JSON)


async def _answer_wrong_route(request: Request, error: Any) -> Response:
    detail = f"There is no route {request.method} {request.url.path[:200]}. The page /docs lists the routes."
    return Response(to_json({"detail": detail, "error_type": None}), error.status_code, error.headers, JSON)


def _create_app(service: Service, token: str, is_made: bool, on_stop: Callable[[], None]) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with routing_warnings(), threadpool_limits(1), service:
            yield
            on_stop()  # after a signal, uvicorn ends the process without returning

    app = FastAPIOffline(
        title="SmartCal",
        description=_DESCRIPTION,
        version=VERSION,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service, app.state.token = service, token
    app.include_router(
        router, prefix="/v1", dependencies=[Depends(_authorise)], responses=problems(401, 422, 503)
    )
    app.add_middleware(AdmitRequests, budget=service.computer.budget)
    app.add_middleware(MeasureRequests, metrics=service.metrics)
    for kind in _STATUSES:
        app.add_exception_handler(kind, _answer_error)
    for status in (404, 405):
        app.add_exception_handler(status, _answer_wrong_route)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    if is_made:  # from proofs, a token that a person chose could be guessed

        @app.get(PROOF_ROUTE, include_in_schema=False)
        async def prove(challenge: str) -> Response:
            return Response(proof(token, challenge), media_type="text/plain")

    @app.get("/healthz")
    async def health() -> Health:
        """Answers 200 for as long as the replica can recommend, which it can do without its database.

        `database` is `unwritable` if a trial write, made every 5 seconds, fails or hangs. The database is
        then full, read-only or locked. Everything works except submitting, cancelling, publishing and
        activating.

        `database` is `unreachable` if it is away, or has not answered for 5 seconds. The routes that store
        nothing still work. So does applying or monitoring the 16 calibrators that were last used, each name
        at the version that was last seen. Other requests get 503.

        A replica starts without its database, and connects once the database answers. Only a malformed
        address or another release's schema stops it from starting.
        """
        return Health(
            status="degraded" if service.is_degraded else "ok",
            database=service.database,
            meta_model=service.live[0],
            version=VERSION,
        )

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Gives these metrics for Prometheus.

        - `smartcal_requests_total` counts requests by route and status.
        - `smartcal_request_seconds` is the time that they took, by route.
        - `smartcal_jobs` counts the jobs of all replicas that are `queued`, `running` and `failed`.
        - `smartcal_queue_age_seconds` is the age of the oldest queued job.
        - `smartcal_database_up` is 1 while `/healthz` calls the database `ok`.
        - `smartcal_meta_model_version` is the live version.
        - `process_*` are the server process's memory and processor time.
        """
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error.strerror}") from error
    # asyncio sets this only on listeners of its own; without it every answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(host: str, port: int, **options: Any) -> None:
    """Answer requests until the process is asked to stop. ``options`` are the fields of `Settings`."""
    settings, chosen = Settings(**options), given_token()
    if not (chosen or is_loopback(host)):
        raise InputError(
            f"Listening on {host!r} would open the service to other machines. Set SMARTCAL_TOKEN first."
        )
    with _listen(host, port) as listener, ExitStack() as stack:
        host, port = listener.getsockname()[:2]
        token = chosen or stack.enter_context(made_token(host, port))
        config = uvicorn.Config(
            _create_app(Service(settings), token, not chosen, stack.close),
            http=ClosingProtocol,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=max(settings.stall_seconds, IDLE_SECONDS + 1),
            timeout_graceful_shutdown=10,
        )
        if not chosen:
            _log.info("The token is in %s", token_path(host, port))
        _log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        uvicorn.Server(config).run([listener])
