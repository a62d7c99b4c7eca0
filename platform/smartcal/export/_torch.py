"""A calibrator as a torch module. Every value in it is an (n, width) tensor of doubles or booleans."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from smartcal.errors import InputError, SmartCalWarning
from smartcal.export._graph import Node
from smartcal.export._program import Blueprint
from smartcal.inputs import Array

_NAMES = {"equal": "eq"}
_REDUCTIONS = {"add": "sum", "maximum": "amax", "minimum": "amin", "logical_and": "all", "logical_or": "any"}


def _tables(node: Node) -> dict[str, Array]:
    if node.op == "piecewise":
        parts = ("edges", "level") if node.data.stepped else ("edges", "level", "start", "slope")
        return {part: getattr(node.data, part) for part in parts}
    return {"data": node.data} if isinstance(node.data, np.ndarray) else {}


class TorchCalibrator(torch.nn.Module):
    """What ``to_torch`` returns. It has buffers and no parameters, and computes in float64."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.classes = blueprint.names
        self._takes_one_column, self._input_kind = blueprint.takes_one_column, blueprint.schema.input_kind
        self._segmentation = blueprint.schema.segmentation if blueprint.segments else None
        program = blueprint.trace(len(self.classes), coded=True)
        position = {node: at for at, node in enumerate(program.nodes)}
        self._outputs = {name: position[node] for name, node in program.outputs.items()}
        # Plain tuples, since a long chain of nodes is too deep to pickle or copy.
        self._steps: list[tuple[str, list[int], int, Any, set[int]]] = []
        last_use = {position[operand]: at for at, node in enumerate(program.nodes) for operand in node.inputs}
        for at, node in enumerate(program.nodes):
            for part, values in _tables(node).items():
                self.register_buffer(f"{part}_{at}", torch.tensor(np.ascontiguousarray(values)))
            inputs = [position[operand] for operand in node.inputs]
            spent = {i for i in inputs if last_use[i] == at} - set(self._outputs.values())
            detail = (node.data.side, node.data.stepped) if node.op == "piecewise" else node.data
            self._steps.append(
                (node.op, inputs, node.width, None if "data" in _tables(node) else detail, spent)
            )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], *arguments: Any, **options: Any) -> Self:
        """Follows a move to another device, but not ``half()`` or ``float()``, which would spoil the map."""
        exact = dict(self._buffers)
        super()._apply(fn, *arguments, **options)
        for name, values in exact.items():
            if self._buffers[name].dtype != values.dtype:
                self._buffers[name] = values.to(self._buffers[name].device)
        return self

    def forward(self, scores: torch.Tensor, segments: ArrayLike | None = None) -> torch.Tensor:
        """(n, K) float64 probabilities. A row that the library would refuse gets NaN."""
        return self._run("probabilities", scores, segments)

    def predict(self, scores: torch.Tensor, segments: ArrayLike | None = None) -> torch.Tensor:
        """For a decision rule, (n,) positions in ``classes``: its choices, or -1 for a bad row."""
        return self._run("decision", scores, segments)[:, 0].long()

    def accepts(self, scores: torch.Tensor, segments: ArrayLike | None = None) -> torch.Tensor:
        """For a decision rule, (n,) booleans: whether it stands by its choice."""
        if "accepted" not in self._outputs:
            return self.predict(scores, segments) >= 0
        return self._run("accepted", scores, segments)[:, 0]

    def _read_scores(self, scores: torch.Tensor) -> torch.Tensor:
        matrix = torch.as_tensor(scores, dtype=torch.float64)
        if self._takes_one_column and matrix.ndim in (1, 2) and matrix.shape[1:] in ((), (1,)):
            second = matrix.reshape(-1, 1)
            first = torch.zeros_like(second) if self._input_kind == "logits" else 1.0 - second
            return torch.cat([first, second], dim=1)
        if matrix.shape[1:] != (len(self.classes),):
            raise InputError(f"scores must have shape (n, {len(self.classes)}); got {tuple(matrix.shape)}.")
        return matrix

    def _read_segments(self, segments: ArrayLike | None, scores: torch.Tensor) -> torch.Tensor | None:
        if self._segmentation is None:
            if segments is not None:
                raise InputError("The calibrator was fitted without segments, so it takes none.")
            return None
        if segments is None:
            message = "No segments were given, so every row gets the overall map."
            warnings.warn(message, SmartCalWarning, stacklevel=2)
            return scores.new_full((len(scores), len(self._segmentation.columns)), -1.0)
        return scores.new_tensor(self._segmentation.codes(segments, len(scores)))

    def _run(self, output: str, scores: torch.Tensor, segments: ArrayLike | None) -> torch.Tensor:
        if output not in self._outputs:
            raise InputError("This module is a calibrator's; only a decision rule's makes choices.")
        scores = self._read_scores(scores)
        given = {"scores": scores, "segments": self._read_segments(segments, scores)}
        values: dict[int, torch.Tensor] = {}
        for at, (op, inputs, width, detail, spent) in enumerate(self._steps[: self._outputs[output] + 1]):
            operands = [values[i] for i in inputs]
            if op == "input":
                values[at] = given[detail]
            elif op == "concat":
                values[at] = torch.cat([x.expand(scores.shape[0], -1) for x in operands], dim=1)
            else:
                values[at] = self._step(at, op, operands, width, detail)
            for i in spent:
                del values[i]
        return values[self._outputs[output]]

    def _step(self, at: int, op: str, operands: list[torch.Tensor], width: int, detail: Any) -> torch.Tensor:
        def table(part: str = "data") -> torch.Tensor:
            return getattr(self, f"{part}_{at}")

        if op == "constant":
            return table()
        x = operands[0]
        match op:
            case "take":
                return x.index_select(1, table())
            case "reduce":
                return getattr(torch, _REDUCTIONS[detail])(x.unflatten(1, (width, -1)), dim=2)
            case "matmul":
                return (x.unflatten(1, (-1, table().shape[1])) @ table().T).flatten(1)
            case "sort":
                return x.sort(dim=1).values
            case "cumsum":
                return x.cumsum(dim=1)
            case "piecewise":
                side, stepped = detail
                piece = torch.searchsorted(table("edges"), x.contiguous(), right=side == "right")
                level = table("level")[piece]
                return level if stepped else level + (x - table("start")[piece]) * table("slope")[piece]
        return getattr(torch, _NAMES.get(op, op))(*operands)
