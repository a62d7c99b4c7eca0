"""The exceptions and the warning that SmartCal raises."""

import importlib
from types import ModuleType
from typing import Any


class SmartCalError(Exception):
    """The base class of every error that SmartCal raises on purpose."""


class InputError(SmartCalError, ValueError):
    """Scores, labels, arguments or a file that cannot be used; the message says what to do."""


class DoubtError(InputError):
    """The scores or labels look misread, as when scores are reversed. The message says what to pass.

    Attributes
    ----------
    doubts : tuple of Doubt
        The open doubts that stopped the fit.
    """

    @property
    def doubts(self) -> tuple[Any, ...]:
        return self.args

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


class DiskFullError(InputError, OSError):
    """There was no room for a file. Any earlier file at its path is unchanged."""


class MissingExtraError(SmartCalError, ImportError):
    """A feature needs packages that a plain install leaves out."""


class SmartCalWarning(UserWarning):
    """The call worked, but something about its input limits the result."""


def import_extra(module: str, purpose: str) -> ModuleType:
    """Import a package of the ``torch`` extra, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {module!r}. Install SmartCal's torch extra: "
            'pip install ".[torch]" in a clone.'
        ) from error


def needs_full_install(purpose: str) -> MissingExtraError:
    """The error for a part of the platform that the light install leaves out."""
    return MissingExtraError(
        f"{purpose} needs SmartCal's full install, and this is the light one. In a clone, run: "
        "pip uninstall smartcal-platform-light && pip install ."
    )
