"""Keeps passwords out of messages and rows."""

import os
import re

_URL_PASSWORD = re.compile(r"(://[^\s:/]*:)\S*@")
_KEYWORD_PASSWORD = re.compile(r"(password\s*=\s*)('[^']*'|[^\s&\"]+)", re.IGNORECASE)
# Masking one or two characters wherever they occur would spell them out instead.
_SHORTEST_MASKED = 3


def redact(text: str, *secrets: str | None) -> str:
    """Mask the passwords in URLs and connection strings, ``PGPASSWORD`` and the given secrets."""
    text = _KEYWORD_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
    for secret in (*secrets, os.environ.get("PGPASSWORD")):
        if secret and len(secret) >= _SHORTEST_MASKED:
            text = text.replace(secret, "***")
    return text
