"""A real ``smartcal serve`` process."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

from smartcal.service import Client

TOKEN = "token-for-tests"
SMARTCAL = Path(sys.executable).with_name("smartcal")


def until(condition, seconds=240):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def status_on(connection):
    """The status of the answer on a socket."""
    return int(connection.recv(12, socket.MSG_WAITALL).split()[1])


def is_running(pid):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
    ).stdout.strip()
    return bool(state) and not state.startswith("Z")


def overconfident(n_rows, n_classes, seed=0):
    """Probabilities that are too sharp by a temperature of 2, and their labels."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(0, 1.5, (n_rows, n_classes))
    y = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    sharp = np.exp(2 * logits)
    return sharp / sharp.sum(axis=1, keepdims=True), y


class Server:
    """Use as a context manager. Options are those of the command, with underscores."""

    def __init__(self, kb, token=TOKEN, environment=None, status="ok", **options):
        self.kb, self._token, self._status = kb, token, status
        self._arguments = [
            f"--{name.replace('_', '-')}={value}" for name, value in ({"port": 0} | options).items()
        ]
        self._environment = os.environ | {"SMARTCAL_KB": kb, "SMARTCAL_TOKEN": token} | (environment or {})

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        command = [SMARTCAL, "serve", *self._arguments]
        self.process = subprocess.Popen(command, env=self._environment, stdout=self._log, stderr=self._log)

        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"Serving on (\S+)", self.log)

        self.url = until(address)[1]
        self.client = Client(self.url, self._token, timeout=240)
        if not self._token:
            self.token_file = Path(re.search(r"The token is in (.+)", self.log)[1])
            self._token = self.token_file.read_text()
        headers = {"Authorization": f"Bearer {self._token}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=240)
        until(lambda: self.health["status"] == self._status)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.http.close()
        self.process.kill()
        self.process.wait()
        print(self.log)
        self._log.close()

    @property
    def health(self):
        return self.http.get("/healthz").raise_for_status().json()

    def metric(self, name):
        [value] = re.findall(rf"^{re.escape(name)} (\S+)", self.http.get("/metrics").text, re.MULTILINE)
        return float(value)

    def start_upload(self, path, length, first_bytes=b"", headers="", media_type="application/x-npz"):
        """A socket on which a POST of ``length`` bytes has begun."""
        connection = socket.create_connection(("127.0.0.1", httpx.URL(self.url).port), timeout=240)
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self._token}\r\n{headers}"
            f"Content-Type: {media_type}\r\nContent-Length: {length}\r\n\r\n"
        )
        connection.sendall(head.encode() + first_bytes)
        return connection

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def worker_of(self, job, attempt=1):
        """The id of the process that runs this attempt, once there is one."""
        return int(
            until(lambda: re.search(rf"Job {job.id}: attempt {attempt} in process (\d+)", self.log))[1]
        )
