"""The process that does the heavy work of requests.

Bodies and answers cross its pipe as plain bytes. A process pool would pickle them, and hold three copies.
"""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from threadpoolctl import threadpool_limits

from smartcal.errors import SmartCalError
from smartcal.service._warnings import routing_warnings

_LONGEST_SECONDS = 600


class LostError(Exception):
    """The work gave no answer."""


def _answer_one(pipe: Connection) -> None:
    work = pipe.recv()
    try:
        with threadpool_limits(1):
            result = work(pipe.recv_bytes())
    except SmartCalError as error:
        pipe.send(("raise", error))
    except MemoryError:
        pipe.send(("raise", LostError("The request needs more memory than the service has.")))
    except Exception:  # noqa: BLE001 - raised again in the server, which logs it
        pipe.send(("raise", RuntimeError(traceback.format_exc())))
    else:
        if isinstance(result, bytes):
            pipe.send(("bytes", None))
            pipe.send_bytes(result)
        else:
            pipe.send(("value", result))


def _answer_all(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the server ends this process
    if hasattr(os, "nice"):
        os.nice(5)
    with routing_warnings():
        try:
            while True:
                _answer_one(pipe)
        except (EOFError, ConnectionError):
            return  # the server has gone


class Child:
    """Starts its process on first use, and again after a loss. One thread at a time may call it."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None

    def call(self, work: Callable[[bytes], Any], body: bytes) -> Any:
        if self._process is None or not self._process.is_alive():
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_answer_all, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(work)
            self._pipe.send_bytes(body)
            if not self._pipe.poll(_LONGEST_SECONDS):
                self.end()
                raise LostError(f"The request ran past the limit of {_LONGEST_SECONDS} seconds.")
            kind, result = self._pipe.recv()
            if kind == "bytes":
                return self._pipe.recv_bytes()
        except (EOFError, OSError):
            self.end()
            raise LostError("The request's process was lost; it may need more memory.") from None
        if kind == "raise":
            raise result
        return result

    def end(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()
