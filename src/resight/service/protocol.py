"""An HTTP protocol that closes idle connections."""

import asyncio
from typing import override

from uvicorn.protocols.http.h11_impl import H11Protocol


class IdleTimeoutProtocol(H11Protocol):
    """Closes a connection that sends no complete request headers within `config.timeout_keep_alive` seconds.

    Uvicorn starts its timer only after a response and cancels it on any byte, so a connection that sends nothing, or
    incomplete headers, would hold a file descriptor indefinitely.
    """

    _idle_timer: asyncio.TimerHandle

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idle_timer()

    @override
    def on_response_complete(self) -> None:
        self._idle_timer.cancel()
        self._start_idle_timer()
        super().on_response_complete()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _start_idle_timer(self) -> None:
        self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
