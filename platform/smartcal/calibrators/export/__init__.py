"""A calibrator in forms that run without SmartCal."""


class ExportMixin:
    """What every fitted calibrator can be exported as."""
