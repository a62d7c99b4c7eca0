"""A throwaway PostgreSQL server, and fixtures that give each test an empty database."""

import glob
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

PASSWORD = "throwaway-s3cret"


def find_binaries():
    on_path = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    debian = glob.glob("/usr/lib/postgresql/*/bin/initdb")  # noqa: PTH207
    newest_first = sorted((Path(found).parent for found in debian), key=lambda p: -float(p.parent.name))
    return next(iter(on_path + newest_first), None)


def skip_or_fail(reason):
    if os.environ.get("SMARTCAL_TEST_NO_SKIP") == "1":
        pytest.fail(f"{reason}, and SMARTCAL_TEST_NO_SKIP=1 allows no skip")
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """Use as a context manager.

    To run it in a network namespace, give an address of that namespace as ``host`` and the command that
    enters it as ``prefix``, such as ``["nsenter", "-t", pid, "-n"]``. ``local_url`` goes through a Unix
    socket, so it works from outside too. ``durable`` leaves every setting at PostgreSQL's default.
    """

    def __init__(self, host="127.0.0.1", prefix=(), durable=False):
        self.binaries = find_binaries()
        if self.binaries is None:
            skip_or_fail("PostgreSQL's server binaries (initdb, pg_ctl) are not installed")
        self.host, self.port, self._prefix, self._durable = host, free_port(), list(map(str, prefix)), durable
        self._numbers = itertools.count(1)

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="smartcal-pg-"))
        self._data = self.folder / "data"
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._prefix += [
                "setpriv",
                f"--reuid={nobody.pw_uid}",
                f"--regid={nobody.pw_gid}",
                "--clear-groups",
            ]
        secret = self.folder / "password"
        secret.write_text(PASSWORD)
        secret.chmod(0o644)
        self._run("initdb", "-U", "tester", f"--pwfile={secret}", "-E", "UTF8", "--no-locale", "--no-sync")
        (self._data / "pg_hba.conf").write_text(
            "local all all scram-sha-256\nhost all all all scram-sha-256\n"
        )
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '{self.host}'\nport = {self.port}\n")
            settings.write(f"unix_socket_directories = '{self.folder}'\n")
            settings.write("" if self._durable else "fsync = off\n")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [*self._prefix, self.binaries / program, "-D", self._data, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        log = self.folder / "log"
        assert done.returncode == 0, done.stdout + done.stderr + (log.read_text() if log.exists() else "")

    def start(self):
        self._run("pg_ctl", "-w", "-t", "300", "-l", self.folder / "log", "start")

    def stop(self, mode="fast"):
        """``immediate`` is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "-w", "-t", "300", "-m", mode, "stop")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@{self.host}:{self.port}/{database}"

    def local_url(self, database):
        return f"postgresql://tester:{PASSWORD}@/{database}?host={self.folder}&port={self.port}"

    def create_database(self, name=None):
        """Make an empty database and return its URL."""
        name = name or f"test_{next(self._numbers)}"
        with closing(psycopg.connect(self.local_url("postgres"))) as connection:
            connection.autocommit = True
            connection.cursor().execute(f'CREATE DATABASE "{name}"')
        return self.url(name)


@pytest.fixture(scope="session")
def postgres():
    """One server for the whole run. A test that stops it starts it again."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def kb_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'knowledge.db'}"
    return request.getfixturevalue("postgres_url")
