"""The ``smartcal`` command. Command modules import anything heavy inside the command itself."""

from smartcal.cli._app import main
from smartcal.cli._options import KbOption

__all__ = ["KbOption", "main"]
