"""A calibrator as a torch module. Every value in it is an (n, width) tensor of doubles or booleans."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from smartcal.calibration import Calibration
from smartcal.doubts import doubts_about_scores, stop_at_doubts
from smartcal.errors import InputError
from smartcal.export._batching import batched
from smartcal.export._graph import Node
from smartcal.export._program import segment_columns, takes_lone_score, trace
from smartcal.inputs import Array, Segments, check_choice

_NAMES = {"equal": "eq"}
# The layers that make probabilities, and those that only move values, by their names in autograd.
_ENDINGS = {"Softmax": "a softmax", "Sigmoid": "a sigmoid"}
_PASSING = ("Squeeze", "Unsqueeze", "View", "ToCopy", "Select", "Slice", "Clone")
_REDUCTIONS = {"add": "sum", "maximum": "amax", "minimum": "amin", "logical_and": "all", "logical_or": "any"}


def _tables(node: Node) -> dict[str, Array]:
    if node.op == "piecewise":
        return node.data.tables
    return {"data": node.data} if isinstance(node.data, np.ndarray) else {}


def _ending(scores: torch.Tensor) -> str | None:
    """The layer that made these scores probabilities, if autograd recorded one."""
    step = scores.grad_fn
    while step is not None and (name := step.name().partition("Backward")[0]) in _PASSING:
        step = step.next_functions[0][0]
    return None if step is None else _ENDINGS.get(name)


class TorchCalibrator(torch.nn.Module):
    """What ``to_torch`` returns: a module with buffers and no parameters.

    Notes
    -----
    The module computes in float64 and returns float64, whatever it is given, and also after ``half()``. It
    follows ``to(device)``, but the device must have float64, which Apple's MPS lacks. Only the CPU is tested.

    The probabilities carry the gradient of the map. It is finite at probabilities of 0 and 1, and at a logit
    of minus infinity. Where a formula has a corner or a jump, the gradient is that of one side.

    Step functions pass no gradient. These are the ``curves`` maps whose ``shape`` is ``"step"``, which these
    calibrators fit: ``histogram``, ``empirical_binning``, ``isotonic``, ``venn_abers``, and ``platt`` when it
    bins its output; ``mix_n_match`` may hold one too. In a blend, the gradient is that of the other members.
    Decisions and sets have no gradient.

    ``torch.export.export`` works for every output, and takes any batch size if it is given
    ``dynamic_shapes``. An exported program takes only tensors, so give it `levels` in place of segments.

    A calibrator of logits raises an error if it is given probabilities, as ``predict_proba`` does.
    ``torch.export`` sees no values, so it stops only at a final softmax or sigmoid, and only if the network's
    parameters require gradients. A compiled module and an exported program do not check.
    """

    def __init__(self, calibration: Calibration, outputs: str | Sequence[str] = "probabilities") -> None:
        super().__init__()
        self.classes, self._calibration = calibration.schema.classes.tolist(), calibration
        program = trace(calibration, calibration.schema.width, coded=True)
        program = batched(program) if calibration.schema.many_labels else program
        position = {node: at for at, node in enumerate(program.nodes)}
        self._outputs = {name: position[node] for name, node in program.outputs.items()}
        self._is_single = isinstance(outputs, str)
        self._wanted = [outputs] if isinstance(outputs, str) else list(outputs)
        for name in self._wanted or [""]:
            check_choice("outputs", name, list(self._outputs))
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

    def extra_repr(self) -> str:
        kind = self._calibration.schema.input_kind
        return f"{kind} of {len(self.classes)} classes -> {', '.join(self._wanted)}"

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], *arguments: Any, **options: Any) -> Self:
        """Follows a move to another device, but not ``half()`` or ``float()``, which would spoil the map."""
        exact = dict(self._buffers)
        super()._apply(fn, *arguments, **options)
        for name, values in exact.items():
            if self._buffers[name].dtype != values.dtype:
                self._buffers[name] = values.to(self._buffers[name].device)
        return self

    def forward(
        self, scores: torch.Tensor, segments: Segments | None = None, *, levels: Any = None, draw: Any = None
    ) -> Any:
        """The outputs that ``to_torch`` was asked for: by default, (n, K) float64 probabilities.

        Parameters
        ----------
        scores : tensor of shape (n, K)
            Of any floating-point type. With two classes, one score for each row is enough.
        segments : array-like, frame or dict, optional
            As for ``predict_proba``.
        levels : tensor of shape (n, columns), optional
            What `levels` gives, in place of ``segments``.
        draw : tensor of shape (n,), optional
            Uniform numbers from 0 to 1, for sets by APS or RAPS. By default torch draws them.

        Returns
        -------
        tensor or tuple of tensors
            A row that the library would refuse gets NaN, the decision -1 and an empty set.
        """
        found = self._run(self._wanted, scores, segments, levels, draw)
        return found[0] if self._is_single else found

    def levels(self, segments: Segments) -> torch.Tensor:
        """The segments as a tensor, which an exported program can take as ``levels``.

        Parameters
        ----------
        segments : array-like, frame or dict
            As for ``predict_proba``.

        Returns
        -------
        tensor of shape (n, columns)
            For each segment column in use, the position of the row's level, or -1 if it has none.
        """
        n_rows = len(next(iter(segments.values())) if isinstance(segments, Mapping) else segments)  # type: ignore[arg-type]
        codes = self._calibration.read_segments(segments, n_rows)
        return torch.tensor(np.empty((n_rows, 0)) if codes is None else codes, dtype=torch.int64)

    def predict(self, scores: torch.Tensor, segments: Segments | None = None) -> torch.Tensor:
        """A rule's choices: (n,) positions in ``classes``, or (n, L) of 0 and 1. A bad row gets -1."""
        return self._run(["decision"], scores, segments)[0]

    def accepts(self, scores: torch.Tensor, segments: Segments | None = None) -> torch.Tensor:
        """Booleans: false where the rule abstains from the choice of `predict`."""
        if "accepted" not in self._outputs:
            return self.predict(scores, segments) >= 0
        return self._run(["accepted"], scores, segments)[0]

    def predict_sets(
        self, scores: torch.Tensor, segments: Segments | None = None, draw: Any = None
    ) -> torch.Tensor:
        """(n, K) booleans. ``draw`` holds (n,) uniform numbers for APS and RAPS; by default torch draws."""
        return self._run(["sets"], scores, segments, draw=draw)[0]

    def _refuse_probabilities(self, scores: Any) -> None:
        """Any numbers pass as logits, so a softmax left in the network would flatten every row unseen."""
        schema = self._calibration.schema
        if schema.input_kind != "logits" or schema.scores or schema.like_probabilities > 0.9:
            return
        if not isinstance(scores, torch.Tensor) or torch.compiler.is_dynamo_compiling():
            return
        if ending := _ending(scores):
            raise InputError(
                f"The scores come from {ending}, so they are probabilities, but the calibrator was fitted on "
                "logits. Take that layer off the network, or fit again on these scores with "
                'input_kind="probabilities".'
            )
        # A tensor has no values to read while it is exported, or inside vmap.
        if torch.compiler.is_exporting() or scores.is_meta or torch.func.debug_unwrap(scores) is not scores:
            return
        if scores.numel() and ((scores >= 0) & (scores <= 1)).all():
            stop_at_doubts(doubts_about_scores(scores, schema))

    def _read_scores(self, scores: torch.Tensor, segments: Segments | None) -> torch.Tensor:
        schema = self._calibration.schema
        if schema.scores and isinstance(scores, Mapping):
            parts = [torch.as_tensor(scores[name], dtype=torch.float64) for name in schema.scores]
            scores = torch.column_stack(parts)
        matrix = torch.as_tensor(scores, dtype=torch.float64)
        if takes_lone_score(schema) and matrix.ndim in (1, 2) and matrix.shape[1:] in ((), (1,)):
            lone, scored = matrix.reshape(-1, 1), [schema.layout.lone_class]
            if schema.rebuilds:
                # The class that the library gives a high confidence to.
                scored = schema.read_scores(np.full(len(lone), 0.75), segments).proba.argmax(axis=1).tolist()
            other = torch.zeros_like(lone) if schema.input_kind == "logits" else 1.0 - lone
            return torch.where(lone.new_tensor(scored)[:, None] == lone.new_tensor([0, 1]), lone, other)
        matrix = matrix[:, None] if matrix.ndim == 1 and schema.width == 1 else matrix
        if matrix.shape[1:] != (schema.width,):
            raise InputError(f"scores must have shape (n, {schema.width}); got {tuple(matrix.shape)}.")
        if schema.layout.alone:
            schema.refuse_unknown_order(np.zeros((1, schema.width)))
        return matrix

    def _read_levels(self, scores: torch.Tensor, segments: Segments | None, levels: Any) -> Any:
        if levels is None:
            codes = self._calibration.read_segments(segments, scores.shape[0])
            return None if codes is None else scores.new_tensor(codes)
        levels, width = torch.as_tensor(levels).to(scores), len(segment_columns(self._calibration.schema))
        if segments is not None or levels.shape != (scores.shape[0], width):
            raise InputError(
                f"levels= takes the place of segments=, and must have shape (n, {width}); got "
                f"{tuple(levels.shape)}. Make it with the module's levels(segments)."
            )
        return levels

    def _run(
        self, outputs: list[str], scores: Any, segments: Segments | None, levels: Any = None, draw: Any = None
    ) -> tuple[torch.Tensor, ...]:
        if not set(outputs) <= set(self._outputs):
            raise InputError(f"This calibrator has no {'sets' if 'sets' in outputs else 'decision rule'}.")
        if segments is not None and torch.compiler.is_exporting():
            raise InputError(
                "torch.export would fix these segments in the program. Pass levels=module.levels(segments) "
                "in their place, and give a score for each class."
            )
        raw, scores = scores, self._read_scores(scores, segments)
        self._refuse_probabilities(raw)
        given = {"scores": scores, "segments": self._read_levels(scores, segments, levels)}
        n_rows = scores.shape[0]  # len() would fix the batch size in an exported program.
        if draw is not None:
            given["draw"] = torch.as_tensor(draw, dtype=torch.float64).to(scores.device).reshape(n_rows, 1)
        elif "sets" in self._outputs:
            # Other outputs leave torch's generator as it is.
            given["draw"] = (torch.rand_like if "sets" in outputs else torch.zeros_like)(scores[:, :1])
        values: dict[int, torch.Tensor] = {}
        last = max(self._outputs[name] for name in outputs)
        for at, (op, inputs, width, detail, spent) in enumerate(self._steps[: last + 1]):
            operands = [values[i] for i in inputs]
            if op == "input":
                values[at] = given[detail]
            elif op == "concat":
                values[at] = torch.cat([x.expand(n_rows, -1) for x in operands], dim=1)
            else:
                values[at] = self._step(at, op, operands, width, detail)
            for i in spent:
                del values[i]
        return tuple(self._shaped(name, values[self._outputs[name]].expand(n_rows, -1)) for name in outputs)

    def _shaped(self, output: str, values: torch.Tensor) -> torch.Tensor:
        if output in ("decision", "accepted") and not self._calibration.labels:
            values = values[:, 0]
        return values.long() if output == "decision" else values

    def _step(self, at: int, op: str, operands: list[torch.Tensor], width: int, detail: Any) -> torch.Tensor:
        def table(part: str = "data") -> torch.Tensor:
            return getattr(self, f"{part}_{at}")

        if op == "constant":
            return table()
        x = operands[0]
        match op:
            # At a corner torch averages the two slopes, which would halve a gradient at a probability of 0
            # or 1, and lose that of asinh at 0.
            case "maximum":
                return torch.where(x < operands[1], operands[1], x)
            case "minimum":
                return torch.where(x > operands[1], operands[1], x)
            case "absolute":
                return torch.where(x < 0, -x, x)
            case "sqrt":
                # The slope at 0 is infinite, and would turn the whole row's gradient into NaN.
                return torch.where(x == 0, 0.0, torch.where(x == 0, 1.0, x).sqrt())
            case "take":
                return x.index_select(1, table())
            case "reduce":
                return getattr(torch, _REDUCTIONS[detail])(x.unflatten(1, (width, -1)), dim=2)
            case "matmul":
                return (x.unflatten(1, (-1, table().shape[1])) @ table().T).flatten(1)
            case "sort":
                return x.sort(dim=1).values
            case "by_rank":
                return x.scatter(1, operands[1].argsort(dim=1), x)
            case "cumsum":
                return x.cumsum(dim=1)
            case "piecewise":
                side, stepped = detail
                piece = torch.searchsorted(table("edges"), x.T.contiguous(), right=side == "right").T

                def entry(part: str) -> torch.Tensor:
                    return table(part)[piece] if table(part).ndim == 1 else table(part).T.gather(0, piece)

                return entry("level") if stepped else entry("level") + (x - entry("start")) * entry("slope")
        return getattr(torch, _NAMES.get(op, op))(*operands)
