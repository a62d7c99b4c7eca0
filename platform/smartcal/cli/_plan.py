"""Turns the flags of ``smartcal fit`` into the estimator that it fits."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import smartcal
from smartcal.cli._shares import positive_is_first, read_costs, read_shares
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions, ScoredRows

_GOALS = ("costs", "max_error", "min_precision", "min_recall")


@dataclass(frozen=True)
class Plan:
    """Each field is the flag of its name, and is None or false where that was not given."""

    metric: str | None
    budget: int | None
    calibrators: str | None
    classifier: str | None
    meta_model: str | None
    preserve: str | None
    no_blend: bool
    base_rate: str | None
    start_from: Path | None
    alpha: float | None
    costs: str | None
    max_error: float | None
    min_precision: float | None
    min_recall: float | None
    confidence: float | None

    def _given(self, *names: str) -> list[str]:
        given = (
            name for name in names if getattr(self, name) is not None and getattr(self, name) is not False
        )
        return [f"--{name.replace('_', '-')}" for name in given]

    def check(self, multi_label: bool) -> None:
        """Refuse flags that exclude each other, before any work."""
        if multi_label and (others := self._given(*(field.name for field in fields(self)))):
            raise InputError(
                f"--multi-label fits one curve for each label, and does not take {', '.join(others)}."
            )
        if len(goals := self._given("alpha", *_GOALS)) > 1:
            raise InputError(f"{' and '.join(goals)} exclude each other. Fit a calibrator for each.")
        if self.confidence is not None and not self._given(*_GOALS[1:]):
            raise InputError("--confidence is the level of --max-error, --min-precision or --min-recall.")
        if self.preserve not in (None, "auto", "ranking", "prediction", "none"):
            raise InputError(f"--preserve must be auto, ranking, prediction or none; got {self.preserve!r}.")

    def estimator(
        self, rows: "ScoredRows", options: "FileOptions", earlier: Any, time_limit: float | None, seed: int
    ) -> Any:
        reading: dict[str, Any] = {
            "input_kind": rows.input_kind,
            "classes": rows.classes,
            "random_state": seed,
        }
        shares = None if self.base_rate is None else read_shares(self.base_rate, "--base-rate", rows.classes)
        model = smartcal.SmartCal(
            time_limit=time_limit, classifier=self.classifier, meta_model=self.meta_model,
            blend=not self.no_blend, base_rate=shares, start_from=earlier, **reading,
        )  # fmt: skip
        names = None if self.calibrators is None else [name.strip() for name in self.calibrators.split(",")]
        chosen = {"metric": self.metric, "budget": self.budget, "calibrators": names}
        model.set_params(**{name: value for name, value in chosen.items() if value is not None})
        if self.preserve is not None:
            model.set_params(preserve=None if self.preserve == "none" else self.preserve)
        if self.alpha is not None:
            return self._with_sets(model, rows, {**reading, "alpha": self.alpha})
        return self._with_rule(model, rows, options, reading) if self._given(*_GOALS) else model

    def _with_sets(self, model: Any, rows: "ScoredRows", settings: dict[str, Any]) -> Any:
        if rows.weight is not None and len(set(rows.weight[rows.weight > 0])) > 1:
            raise InputError("Unequal weights void the sets' guarantee. Leave out --weight or --alpha.")
        if rows.input_kind == "confidence":
            raise InputError(
                "Prediction sets need a score for each class. To abstain instead, use --min-precision."
            )
        return smartcal.conformal.ConformalClassifier(calibrator=model, **settings)

    def _with_rule(
        self, model: Any, rows: "ScoredRows", options: "FileOptions", reading: dict[str, Any]
    ) -> Any:
        from smartcal.decisions import DecisionRule

        if (
            self.max_error is None
            and positive_is_first(rows.classes)
            and not (options.classes or options.positive)
        ):
            first, second = rows.classes
            swap = f"put its column last, with --scores {','.join(rows.columns[::-1])}; " * (
                len(rows.columns) == 2
            )
            raise InputError(
                f"{self._given(*_GOALS)[0]} takes the second class, here {second!r}, for the positive one. "
                f"If you mean {first!r}, {swap or 'give its scores; '}or else confirm with --positive "
                f"{second}."
            )
        goals = {
            name: getattr(self, name) for name in (*_GOALS, "confidence") if getattr(self, name) is not None
        }
        if rows.input_kind == "confidence" and self.max_error is not None:
            raise InputError(
                "With a confidence alone, the share of right answers among those accepted is the precision: "
                f"give --min-precision {1 - self.max_error:g}."
            )
        if self.costs is not None:
            goals["costs"] = read_costs(self.costs)
        return DecisionRule(calibrator=model, **goals, **reading)
