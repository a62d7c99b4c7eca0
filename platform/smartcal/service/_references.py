"""The three ways to name a calibrator: a job's id, a published name, or ``NAME@VERSION``."""

import re

from smartcal.errors import InputError

_JOB_ID = re.compile(r"[0-9a-f]{32}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or _JOB_ID.fullmatch(name):
        raise InputError(
            "A name has up to 100 of the characters A-Z, a-z, 0-9, _, . and -, starts with a letter or a "
            f"digit, and is not a job's id; got {name!r}."
        )


def is_job(reference: str) -> bool:
    return bool(_JOB_ID.fullmatch(reference))


def split_version(reference: str) -> tuple[str, int | None]:
    pinned = re.fullmatch(r"(.+)@([0-9]{1,18})", reference)
    return (pinned[1], int(pinned[2])) if pinned else (reference, None)
