"""What a calibrator must leave as it is."""

from typing import Literal, get_args

Preserve = Literal["auto", "ranking", "prediction", None]
PRESERVE = get_args(Preserve)
