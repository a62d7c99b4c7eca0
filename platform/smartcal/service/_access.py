"""Who may call ``/v1``: whoever has the token, or without one, programs on this machine."""

import ipaddress
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

_BEARER = HTTPBearer(auto_error=False, description="The server's SMARTCAL_TOKEN, if it has one.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def authorise(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> None:
    token = request.app.state.service.settings.token
    if token is not None:
        if credentials is None or not secrets.compare_digest(
            credentials.credentials.encode(), token.encode()
        ):
            problem = "No token was sent" if credentials is None else "The token is wrong"
            advice = "Send the server's SMARTCAL_TOKEN as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, f"{problem}. {advice}", {"WWW-Authenticate": "Bearer"})
        return
    # A web page can make its reader's browser call loopback, directly or under the page's own name.
    address = request.headers.get("host", "")
    name, _, port = address.rpartition(":")
    own_page = f"http://{address}"
    if (
        not is_loopback(name if port.isdecimal() else address)
        or request.headers.get("origin", own_page) != own_page
    ):
        raise HTTPException(
            403, "Without SMARTCAL_TOKEN, the service answers only localhost and its own pages."
        )
