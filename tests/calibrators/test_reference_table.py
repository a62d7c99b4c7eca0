"""The manual's table of calibrators is the registry's."""

from pathlib import Path

from smartcal.calibrators import REGISTRY, Choice


def reference_table():
    lines = ["| Name | Definition | Parameters |", "|---|---|---|"]
    for name, cls in REGISTRY.items():
        parameters = [
            f"`{key}`={getattr(cls(), key)} "
            + (
                f"({', '.join(kind.options)})"
                if isinstance(kind, Choice)
                else f"({kind.low:g}–{kind.high:g})"
            )
            for key, kind in cls.space.items()
        ]
        lines.append(f"| `{name}` | {cls.__doc__.splitlines()[0].rstrip('.')} | {'; '.join(parameters)} |")
    return "\n".join(lines)


def test_the_manual_lists_every_calibrator():
    page = (Path(__file__).parents[2] / "docs" / "methods.md").read_text(encoding="utf-8")
    assert reference_table() in page, f"Put this table in docs/methods.md:\n{reference_table()}"
