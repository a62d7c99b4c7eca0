"""A process that does heavy work, for requests or for jobs. It ends itself if the server dies.

Bodies and answers cross its pipe as plain bytes. A process pool would pickle them, and hold three copies.
"""

import multiprocessing
import os
import pickle
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from threadpoolctl import threadpool_limits

from smartcal.errors import SmartCalError
from smartcal.service._warnings import routing_warnings

_Tasks = queue.SimpleQueue[tuple[bytes, bytes]]


class LostError(Exception):
    """The work gave no answer."""


def _listen(pipe: Connection, tasks: _Tasks, busy: threading.Event) -> None:
    """Pass on each task, and end the process if one is still running at its deadline."""
    deadline = 0.0
    try:
        while True:
            if pipe.poll(max(deadline - time.monotonic(), 0) if busy.is_set() else None):
                deadline, work = pipe.recv()
                if work is not None:
                    busy.set()
                    tasks.put((work, pipe.recv_bytes()))
            elif busy.is_set():
                return
    finally:
        os._exit(1)


def _outcome(pickled: bytes, body: bytes) -> Any:
    try:
        work = pickle.loads(pickled)  # not in the listener, which its imports would hold up
        with threadpool_limits(1):
            return work(body)
    except SmartCalError as error:
        return error
    except MemoryError:
        return LostError("The request needs more memory than the service has.")
    except Exception:  # noqa: BLE001 - raised again in the server, which logs it
        return RuntimeError(traceback.format_exc())


def _serve(pipe: Connection, niceness: int) -> None:
    tasks, busy = _Tasks(), threading.Event()
    threading.Thread(target=_listen, args=(pipe, tasks, busy), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the server ends this process
    if hasattr(os, "nice"):
        os.nice(niceness)  # the listener has started, and keeps its priority
    with routing_warnings():
        while True:
            outcome = _outcome(*tasks.get())
            busy.clear()
            is_bytes = isinstance(outcome, bytes)
            pipe.send(is_bytes)
            (pipe.send_bytes if is_bytes else pipe.send)(outcome)
            del outcome


class Child:
    """Starts its process on first use, and again after a loss. One thread at a time may call it.

    Deadlines are readings of ``time.monotonic``, which both processes share. If the process is lost, calls
    raise `LostError`.
    """

    def __init__(self, niceness: int) -> None:
        self._niceness = niceness
        self._process: BaseProcess | None = None

    def begin(self, work: Callable[[bytes], Any], body: bytes, deadline: float) -> int | None:
        """Start ``work(body)``, and return the process's id."""
        if self._process is None or not self._process.is_alive():
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._niceness), daemon=True)
            process.start()
            self._process = process
            theirs.close()
        pid = self._process.pid
        self._use(self._pipe.send, (deadline, pickle.dumps(work)))
        self._use(self._pipe.send_bytes, body)
        return pid

    def extend(self, deadline: float) -> None:
        self._use(self._pipe.send, (deadline, None))

    def is_done(self, within: float) -> bool:
        return bool(self._use(self._pipe.poll, within))

    def result(self) -> Any:
        """Wait for what the work returns or raises."""
        outcome = self._use(self._pipe.recv_bytes if self._use(self._pipe.recv) else self._pipe.recv)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _use(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except (EOFError, OSError):
            self.end()
            raise LostError("The request's process was lost; it may need more memory.") from None

    def end(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()
