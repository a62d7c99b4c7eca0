"""Counts what a build has done, and shows it as a bar on a terminal or as plain lines in a log."""

import time
import warnings
from dataclasses import dataclass
from typing import Self

from rich import progress as bars
from rich.console import Console

from smartcal.display import Paragraph, Shown, counted
from smartcal.errors import SmartCalWarning
from smartcal_kb import redact
from smartcal_workers.build._plan import DatasetPlan
from smartcal_workers.build._result_batch import ResultBatch

_LINE_SECONDS = 10
_FAILURES_SHOWN = 20


@dataclass
class BuildSummary(Shown):
    """What a build did.

    Attributes
    ----------
    datasets, tasks, evaluations : int
        Data sets dealt with, tasks whose predictions were made, and evaluations scored or not applicable.
    failures : int
        The rows that this build gave to the view ``failures``.
    done_before, failed_before : int
        Evaluations that were left as earlier builds had them.
    first_problem : str or None
        The first failure, in words.
    seconds : float
        Wall-clock time.

    Examples
    --------
    >>> print(BuildSummary(tasks=1, evaluations=70))
    1 new task, 70 new evaluations, 0 already done, 0 failures
    """

    datasets: int = 0
    tasks: int = 0
    evaluations: int = 0
    failures: int = 0
    done_before: int = 0
    failed_before: int = 0
    first_problem: str | None = None
    seconds: float = 0.0

    def _blocks(self) -> list[Paragraph]:
        new = f"{counted(self.tasks, 'new task')}, {counted(self.evaluations, 'new evaluation')}"
        return [Paragraph(f"{new}, {self.done_before:,} already done, {counted(self.failures, 'failure')}")]


class Progress:
    def __init__(self, n_datasets: int, show: bool) -> None:
        self.summary = BuildSummary()
        self._n_datasets = n_datasets
        self._left: dict[DatasetPlan, list[int]] = {}  # evaluations outstanding, and at the start
        self._started = self._next_line = time.monotonic()
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False, emoji=False)
        self._bar = bars.Progress(
            bars.BarColumn(20),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.description}"),
            console=self._console,
            disable=not (show and self._console.is_terminal),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._line = self._bar.add_task("", total=n_datasets)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        self.summary.seconds = time.monotonic() - self._started

    def planned(self, plan: DatasetPlan) -> None:
        self.summary.done_before += plan.done
        self.summary.failed_before += plan.failed
        for note in plan.notes:
            self.warn(note)
        if plan.error:
            self._failed(plan.source.name, plan.error)
        elif plan.dataset and not plan.tasks:
            self._problem(
                f"{plan.source.name} is {plan.dataset.modality}, which none of the classifiers suits."
            )
        self._left[plan] = [plan.n_missing] * 2
        self._advance(plan, 0)

    def finished(self, plan: DatasetPlan, batch: ResultBatch) -> None:
        settled = batch.n_evaluations
        for task in batch.tasks:
            if task.key in plan.stored:  # only its meta-features were computed, and the old ones stay
                if task.error is not None:
                    self.warn(f"{task.key.dataset}, {task.key.classifier}, meta-features: {task.error}")
            elif task.error is None:
                self.summary.tasks += 1
            else:
                self._failed(f"{task.key.dataset}, {task.key.classifier}", task.error)
                settled += len(plan.missing[task.key])
        for failure in batch.failures:
            where = f"{failure.task.dataset}, {failure.task.classifier}, {failure.setting.calibrator}"
            self._failed(where, str(failure.error))
        self.summary.evaluations += batch.n_evaluations - len(batch.failures)
        if settled:
            self._advance(plan, settled)

    def warn(self, text: str) -> None:
        """A build that shows no progress gives Python warnings instead."""
        if self._console.quiet:
            warnings.warn(redact(text), SmartCalWarning, stacklevel=1)
        else:
            self._console.print(f"warning: {redact(text)}", soft_wrap=True)

    def refresh(self) -> None:
        now = time.monotonic()
        text = f"{self.summary.datasets}/{self._n_datasets} data sets: {self.summary}"
        if not self._bar.disable:
            position = self.summary.datasets + sum(1 - left / total for left, total in self._left.values())
            self._bar.update(self._line, completed=position, description=text)
        elif now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            self._console.print(f"[{now - self._started:5.0f} s] {text}", soft_wrap=True)

    def _advance(self, plan: DatasetPlan, evaluations: int) -> None:
        self._left[plan][0] -= evaluations
        if not self._left[plan][0]:
            del self._left[plan]
            self.summary.datasets += 1

    def _failed(self, where: str, error: str) -> None:
        self.summary.failures += 1
        self._problem(f"{where}: {error}")

    def _problem(self, text: str) -> None:
        text = redact(text)
        self.summary.first_problem = self.summary.first_problem or text
        # What stops the only data set from starting is the build's own error, which its caller reports.
        if self.summary.failures <= _FAILURES_SHOWN and (self._left or self._n_datasets > 1):
            self._console.print(f"warning: {text}", soft_wrap=True)
