"""The token that a service makes when it is given none, and how its user's client finds it.

Another account may listen on the port once the service has stopped. So each run has a token of its own, and
the client sends it only to a listener that has shown that it knows the token already.
"""

import hmac
import ipaddress
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from smartcal.errors import InputError

#: Answers ``?challenge=`` with `proof`.
PROOF_ROUTE = "/proof"


def given_token(token: str | None = None) -> str:
    """The token that was passed, or else ``SMARTCAL_TOKEN``; empty if there is neither."""
    token = (os.environ.get("SMARTCAL_TOKEN", "") if token is None else token).strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("The token must be printable ASCII, since it travels in an HTTP header.")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def proof(token: str, challenge: str) -> str:
    """What only a holder of the token can say, and which does not give the token away."""
    return hmac.new(token.encode(), challenge.encode(), "sha256").hexdigest()


def token_path(address: str, port: int) -> Path:
    return platformdirs.user_data_path("smartcal") / "tokens" / f"{address.replace(':', '_')}-{port}"


def _is_ours(status: os.stat_result) -> bool:
    """Windows has no owners here; its data folder is private to the user."""
    return not hasattr(os, "geteuid") or status.st_uid == os.geteuid()


@contextmanager
def made_token(address: str, port: int) -> Iterator[str]:
    """A new token, in its file for the length of the block. Enter it only once the port is bound."""
    path, token = token_path(address, port), secrets.token_urlsafe(32)
    folder = path.parent
    try:
        for each in (folder.parent, folder):
            each.mkdir(0o700, parents=True, exist_ok=True)
        if folder.is_symlink() or not _is_ours(folder.stat()):
            raise InputError(f"{folder} must be a folder of your own. Remove it, or set SMARTCAL_TOKEN.")
        folder.chmod(0o700)
        # The file is private from the moment that it exists, and replaces whatever has its name.
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            file.write(token)
        Path(file.name).replace(path)
    except OSError as error:
        raise InputError(f"Cannot keep a token in {folder}: {error.strerror}. Set SMARTCAL_TOKEN.") from error
    try:
        yield token
    finally:
        if found_token(address, port) == token:  # a later service may have the port by now
            path.unlink()


def found_token(address: str, port: int) -> str:
    """The token that this user's service on this address last made; empty if there is none."""
    try:
        with token_path(address, port).open(encoding="ascii", errors="replace") as file:
            return file.read() if _is_ours(os.fstat(file.fileno())) else ""
    except OSError:
        return ""
