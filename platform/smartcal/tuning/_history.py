"""A search's trials as an Optuna study, which is made only when it is needed."""

import logging
import uuid

import optuna


class History:
    """Most searches never ask Optuna for a proposal, and making a study would take a tenth of their time."""

    def __init__(self, sampler: optuna.samplers.BaseSampler) -> None:
        self._sampler = sampler
        self._study: optuna.Study | None = None
        self._waiting: list[optuna.trial.FrozenTrial] = []

    def add(self, trial: optuna.trial.FrozenTrial) -> None:
        self._waiting.append(trial)

    @property
    def study(self) -> optuna.Study:
        if self._study is None:
            self._study = _quiet_study(self._sampler)
        self._study.add_trials(self._waiting)
        self._waiting = []
        return self._study


def _quiet_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    """A study whose creation Optuna does not announce; the user's own logging settings stay untouched."""
    name = f"smartcal-{uuid.uuid4().hex}"
    logger = logging.getLogger("optuna.storages._in_memory")

    def about_another_study(record: logging.LogRecord) -> bool:
        return name not in record.getMessage()

    logger.addFilter(about_another_study)
    try:
        return optuna.create_study(study_name=name, direction="minimize", sampler=sampler)
    finally:
        logger.removeFilter(about_another_study)
