"""Who may call ``/v1``: whoever has the token."""

import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

_BEARER = HTTPBearer(auto_error=False, description="The server's SMARTCAL_TOKEN, or the token that it made.")


async def authorise(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> None:
    token = request.app.state.token
    if credentials is None or not secrets.compare_digest(credentials.credentials.encode(), token.encode()):
        problem = "No token was sent" if credentials is None else "The token is wrong"
        advice = (
            "Send the server's SMARTCAL_TOKEN, or else the token in the file that it named at its start, as "
            "`Authorization: Bearer TOKEN`."
        )
        raise HTTPException(401, f"{problem}. {advice}", {"WWW-Authenticate": "Bearer"})
