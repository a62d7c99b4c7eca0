"""What ``smartcal serve`` calls. Importing this module imports FastAPI and the knowledge base."""

from smartcal.service._app import serve
from smartcal.service._settings import Settings
from smartcal.service._tokens import is_loopback

__all__ = ["Settings", "is_loopback", "serve"]
