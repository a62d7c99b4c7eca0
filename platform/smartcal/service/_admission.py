"""Bounds what callers hold: a request gets its share of memory before its body is read, and may not stall."""

import asyncio
import io
import math
import time

import anyio
import anyio.lowlevel
from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from smartcal.deadline import Deadline
from smartcal.service._requests import Settings
from smartcal.service._wire import JSON, NPZ, TooLargeError

#: Requests up to this size have a budget of their own, so that large ones cannot crowd them out.
SMALL_BYTES = 2**20
_SMALL_BUDGET = 32 * SMALL_BYTES
_LARGEST_BODIES_AT_ONCE = 3
# A refused body is read and dropped up to this multiple of the limit, so that the caller sees the error.
_MOST_BODIES_DISCARDED = 4
# A transfer that moves less than this counts as stalled.
_STEP_BYTES = 2**16
# Once an upload has been stalled for this long, other requests may use the memory reserved for it.
_RELEASE_SECONDS = 1.0
_WAIT_SECONDS = 3.0
_RECHECK_SECONDS = 0.05


class BusyError(Exception):
    """The request was turned away before anything was done, and may be sent again."""

    def __init__(self) -> None:
        super().__init__("The service is busy with other requests. Try again shortly.")


class Budget:
    """The shares of all requests in flight. Only the event loop's thread may use it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.shares: set[Share] = set()

    def free_bytes(self, *, large: bool, without: "Share | None" = None) -> int:
        total = _LARGEST_BODIES_AT_ONCE * self.settings.max_body_bytes if large else _SMALL_BUDGET
        return total - sum(s.held for s in self.shares if s.is_large == large and s is not without)

    async def wait_for_answers(self) -> None:
        """An answer can be larger than its request. Wait until enough of them have been sent."""
        while self.free_bytes(large=True) < 0:
            await anyio.sleep(_RECHECK_SECONDS)


class Share:
    """The bytes that one request may hold, until its answer has been sent."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._size = 0
        self._received = 0
        self._progress_at: float | None = None  # None unless the body is being read

    @property
    def is_large(self) -> bool:
        return self._size > SMALL_BYTES

    @property
    def _is_stalled(self) -> bool:
        return self._progress_at is not None and time.monotonic() - self._progress_at > _RELEASE_SECONDS

    @property
    def held(self) -> int:
        return max(self._received if self._is_stalled else self._size, _STEP_BYTES)

    def hold(self, size: int) -> None:
        """Count bytes that exist already, whether or not they fit."""
        self._size = size
        self._budget.shares.add(self)

    async def reserve(self, size: int) -> None:
        """Wait a little for this many bytes to be free, and take them."""
        deadline = Deadline.after(_WAIT_SECONDS)
        while self._budget.free_bytes(large=size > SMALL_BYTES, without=self) < max(size, _STEP_BYTES):
            if deadline.passed:
                raise BusyError
            await anyio.sleep(_RECHECK_SECONDS)
        self.hold(size)

    async def read_body(self, request: Request) -> tuple[str, bytes]:
        """The body's media type and content."""
        settings = self._budget.settings
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type not in (JSON, NPZ):
            raise HTTPException(415, f"The Content-Type must be {JSON} or {NPZ}; got {media_type!r}.")
        too_large = TooLargeError(f"The body is over the limit of {settings.max_body_mb} MiB.")
        declared = int(request.headers.get("content-length", SMALL_BYTES))
        if declared > settings.max_body_bytes:
            raise too_large
        await self.reserve(declared)

        body = io.BytesIO()
        self._progress_at = time.monotonic()
        with anyio.move_on_after(settings.stall_seconds) as limit:
            async for chunk in request.stream():
                before, self._received = self._received, self._received + len(chunk)
                if self._received > settings.max_body_bytes:
                    raise too_large
                outgrown = self._received > self._size  # a chunked body declares no length
                if outgrown or self._is_stalled:
                    limit.deadline += _WAIT_SECONDS
                    await self.reserve(settings.max_body_bytes if outgrown else self._size)
                body.write(chunk)
                if self._received // _STEP_BYTES > before // _STEP_BYTES:
                    self._progress_at = time.monotonic()
                    limit.deadline = anyio.current_time() + settings.stall_seconds
        if limit.cancelled_caught:
            problem = f"The upload stalled: under 64 KiB arrived in {settings.stall_seconds:g} seconds."
            raise HTTPException(408, problem, {"Connection": "close"})
        self._progress_at = None
        await self.reserve(self._received)
        return media_type, body.getvalue()


async def _discard_body(receive: Receive, settings: Settings) -> None:
    """Closing with a body unread resets the connection, and the caller would miss the answer."""
    discarded, more = 0, True
    with anyio.move_on_after(settings.stall_seconds) as limit:
        while more and discarded <= _MOST_BODIES_DISCARDED * settings.max_body_bytes:
            message = await receive()
            before, discarded = discarded, discarded + len(message.get("body", b""))
            more = message.get("more_body", False)
            if discarded // _STEP_BYTES > before // _STEP_BYTES:
                limit.deadline = anyio.current_time() + settings.stall_seconds


class AdmitRequests:
    """Gives each request its `Share`, as ``scope["share"]``, and drops callers who stop reading."""

    def __init__(self, app: ASGIApp, budget: Budget) -> None:
        self._app = app
        self._budget = budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        share = scope["share"] = Share(self._budget)
        stall_seconds = self._budget.settings.stall_seconds
        closes = (
            scope["http_version"] == "1.0" or Headers(scope=scope).get("connection", "").lower() == "close"
        )
        unread = True

        async def note_end_of_body() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_in_steps(message: Message) -> None:
            if message["type"] != "http.response.body":
                await send(message)
                return
            # Given a whole answer, the server would buffer it for as long as the caller stays connected.
            body = message.get("body", b"")
            share.hold(len(body))
            for start in range(0, len(body), _STEP_BYTES):
                if start:
                    await anyio.lowlevel.checkpoint()
                limit.deadline = anyio.current_time() + stall_seconds
                await send({**message, "body": body[start : start + _STEP_BYTES], "more_body": True})
            if message.get("more_body", False):
                limit.deadline = math.inf
                return
            if closes and unread:
                limit.deadline = math.inf
                await _discard_body(receive, self._budget.settings)
            limit.deadline = anyio.current_time() + stall_seconds
            await send({**message, "body": b""})

        try:
            with anyio.CancelScope() as limit:
                await self._app(scope, note_end_of_body, send_in_steps)
        finally:
            self._budget.shares.discard(share)


class ClosingProtocol(H11Protocol):
    """Closes connections that stall outside a request, where the application cannot see them.

    Uvicorn starts its idle timer only when an answer ends, and any byte that arrives stops it for good.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idle_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._start_idle_timer()

    def _start_idle_timer(self) -> None:
        if self.timeout_keep_alive_task is None and (self.cycle is None or self.cycle.response_complete):
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
