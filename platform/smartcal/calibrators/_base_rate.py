"""Class shares other than those of the fitted rows."""


class BaseRateMixin:
    """What every fitted calibrator can do about base rates."""
