"""Runs a request's work: light work in threads, and heavy work in one child process.

Parsing a large body holds Python's interpreter lock for seconds, which in a thread would delay every other
request. In a process it does not, and if memory runs out only that request fails.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import anyio.to_process
import anyio.to_thread
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from smartcal.service._admission import SMALL_BYTES, Budget, BusyError, Share
from smartcal.service._requests import M, answer, answer_in_child
from smartcal.service._settings import Settings
from smartcal.service._wire import NPZ, unpacked_size

T = TypeVar("T")

# More threads would only compete for the interpreter.
_THREADS = 2
_MOST_WAITING_FOR_THE_PROCESS = 32
_LONGEST_SECONDS = 600


class Computer:
    def __init__(self, settings: Settings) -> None:
        self.budget = Budget(settings)
        self._settings = settings
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._process = anyio.CapacityLimiter(1)

    async def run(
        self, request: Request, message: type[M], work: Callable[[M], T], *, slow: bool = False
    ) -> T:
        """Read the body as a ``message``, and give it to ``work``, which must be picklable.

        ``slow`` marks work that can take seconds even on a small body.
        """
        share: Share = request.scope["share"]
        media_type, body = await share.read_body(request)
        if media_type == NPZ and not share.is_large:  # a small archive may unpack to a large one
            await share.reserve(min(max(unpacked_size(body), len(body)), self._settings.max_body_bytes))
        arguments = (work, message, media_type, body, self._settings)
        if slow or share.is_large:
            return await self._in_process(request, share, arguments)
        return await anyio.to_thread.run_sync(answer, *arguments, limiter=self._threads)

    async def _in_process(self, request: Request, share: Share, arguments: tuple[Any, ...]) -> Any:
        if self._process.statistics().tasks_waiting >= _MOST_WAITING_FOR_THE_PROCESS:
            raise BusyError
        async with self._process:
            await self.budget.wait_for_answers()
            if await request.is_disconnected():
                raise ClientDisconnect
            try:
                with anyio.move_on_after(_LONGEST_SECONDS) as limit:
                    result: Any = await anyio.to_process.run_sync(
                        answer_in_child, *arguments, cancellable=True
                    )
            except anyio.BrokenWorkerProcess:
                raise HTTPException(503, "The request's process was lost; it may need more memory.") from None
            if limit.cancelled_caught:
                raise HTTPException(503, f"The request ran past the limit of {_LONGEST_SECONDS} seconds.")
            if isinstance(result, bytes) and len(result) > SMALL_BYTES:
                share.hold(len(result))
            return result
