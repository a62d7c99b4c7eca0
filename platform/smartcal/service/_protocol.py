"""Closes connections that stall outside a request, where the application cannot see them."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol


class ClosingProtocol(H11Protocol):
    """Uvicorn starts its idle timer only when an answer ends, and any byte that arrives stops it for good.

    Without this, a caller who stalls in the headers, or in the body of an upload that was turned away,
    would keep a socket for ever.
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
