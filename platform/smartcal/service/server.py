"""What ``smartcal serve`` calls. Importing this module imports FastAPI and the knowledge base."""

from smartcal.service._access import is_loopback
from smartcal.service._app import serve
from smartcal.service._settings import Settings

__all__ = ["Settings", "is_loopback", "serve"]
