"""``smartcal demo``."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The demo's own folder.")] = Path("smartcal-demo"),
) -> None:
    """Run the whole loop offline on scikit-learn's bundled data: build, train, calibrate."""
    from smartcal_workers.demo import run_demo

    run_demo(out, typer.echo)
