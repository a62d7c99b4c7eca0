"""The process in which jobs run. It ends itself when its runner dies or stops renewing the lease."""

import math
import os
import queue
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from smartcal_kb import Claim


def _listen(pipe: Connection, claims: "queue.SimpleQueue[Claim]", busy: threading.Event) -> None:
    deadline = math.inf
    try:
        while True:
            if pipe.poll(max(deadline - time.monotonic(), 0) if busy.is_set() else None):
                deadline, claim = pipe.recv()
                if claim is not None:
                    busy.set()
                    claims.put(claim)
            elif busy.is_set():
                return
    finally:
        os._exit(1)  # another replica may be about to take the job


def work_for(pipe: Connection, kb: str | None) -> None:
    """Answer each ``(deadline, claim)`` with the job's outcome; ``(deadline, None)`` extends the lease."""
    claims: queue.SimpleQueue[Claim] = queue.SimpleQueue()
    busy = threading.Event()
    threading.Thread(target=_listen, args=(pipe, claims, busy), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the runner hands the job back
    # Jobs get only the processor time that requests leave. The listener, being started, keeps its share.
    if hasattr(os, "nice"):
        os.nice(10)
    from smartcal.service._work import run_job

    while True:
        outcome = run_job(claims.get(), kb)
        busy.clear()
        pipe.send(outcome)
