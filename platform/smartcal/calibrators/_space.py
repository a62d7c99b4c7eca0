"""Declares each parameter's legal values and the part of them that is searched."""

from dataclasses import dataclass, field
from typing import Any

from smartcal.inputs import check_choice, check_integer, check_number


@dataclass(frozen=True)
class Dimension:
    #: The parameter matters only while these others have one of these values.
    when: dict[str, tuple[Any, ...]] = field(default_factory=dict, kw_only=True)

    def check(self, name: str, value: Any) -> Any:
        """The value as a plain Python one, if it is legal."""
        raise NotImplementedError

    def searches(self, value: Any) -> bool:
        """Whether a legal value lies in the searched range."""
        return getattr(self, "low", value) <= value <= getattr(self, "high", value)

    def matters(self, params: dict[str, Any]) -> bool:
        return all(params.get(name) in values for name, values in self.when.items())


@dataclass(frozen=True)
class Choice(Dimension):
    options: tuple[str, ...]

    def check(self, name: str, value: Any) -> str:
        check_choice(name, value, self.options)
        return str(value)


@dataclass(frozen=True)
class Integer(Dimension):
    """Searched from ``low`` to ``high`` on a log scale."""

    low: int
    high: int
    legal: tuple[int, int] = (1, 1000)

    def check(self, name: str, value: Any) -> int:
        check_integer(name, value, *self.legal)
        return int(value)


@dataclass(frozen=True)
class Real(Dimension):
    """A calibrator's parameter that is a real number.

    Parameters
    ----------
    low, high : float
        The range that is searched.
    log : bool, default=True
        Whether to search on a log scale.
    legal : tuple of float, default=(0, 1e12)
        The range that a caller may give.
    when : dict, default={}
        The parameter matters only while each parameter named here has one of the values listed.

    Examples
    --------
    >>> Real(0.1, 10).searches(50)
    False
    """

    low: float
    high: float
    log: bool = True
    legal: tuple[float, float] = (0.0, 1e12)

    def check(self, name: str, value: Any) -> float:
        """The value as a float, if it is legal.

        Parameters
        ----------
        name : str
            What an error calls the parameter.
        value : object

        Returns
        -------
        float
        """
        check_number(name, value, *self.legal)
        return float(value)
