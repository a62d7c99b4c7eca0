"""What the manual says of torch holds for every map: tensors as they come, gradients, and torch.export."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy.special import softmax

import smartcal
from smartcal import InputError, conformal, make_calibrator, maps, metrics
from smartcal.calibrators import grid_settings
from smartcal.export._torch import TorchCalibrator
from smartcal.inputs import read_sample
from tests.export.test_contract import cases, shape_of
from tests.support.scores import distorted

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
P, Y, _ = distorted(300, 3)
BATCH = {0: torch.export.Dim("batch")}


@cache
def every_map():
    """The cases of the exports' contract, and the two kinds of map that it leaves out."""
    other = distorted(300, 3, temperature=0.7)[0]
    rows = np.vstack([P[:20], np.eye(3)])
    gapped = np.hstack([rows, np.where(np.arange(23)[:, None] % 5, rows[::-1], np.nan)])
    return [
        *cases(),
        (smartcal.MultiLabelSmartCal().fit(P, np.eye(3)[Y]), rows, None),
        (smartcal.StackedSmartCal().fit({"a": P, "b": other}, Y), gapped, None),
    ]


def is_step(fitted):
    return any(isinstance(part, maps.Curves) and part.shape == "step" for part in fitted.walk())


def gradient(module, rows, segments):
    """Of a fixed mixture of each row's outputs; and that function."""

    def mixed(scores):
        proba = module(scores, segments)
        return proba @ torch.linspace(-1, 2, proba.shape[1], dtype=torch.float64) ** 2

    scores = torch.tensor(rows, requires_grad=True)
    value = mixed(scores).sum()
    found = torch.autograd.grad(value, scores)[0].numpy() if value.requires_grad else None
    return found, lambda moved: mixed(torch.tensor(moved)).numpy()


@pytest.mark.slow
def test_the_cases_hold_every_kind_of_map():
    ours = {cls.kind for cls in maps.FittedMap.__subclasses__() if cls.__module__.startswith("smartcal.")}
    assert {
        part.kind for calibrator, *_ in every_map() for part in calibrator.calibration_.map.walk()
    } == ours


@pytest.mark.slow
def test_every_map_passes_the_right_gradient_or_is_a_step_function():
    rng, step = np.random.default_rng(0), 1e-7
    for calibrator, awkward, segments in every_map():
        fitted, module = calibrator.calibration_.map, calibrator.to_torch()
        name, schema = str(shape_of(fitted)), calibrator.calibration_.schema
        at_the_edges, _ = gradient(module, awkward, segments)
        if at_the_edges is None:
            assert is_step(fitted), name
            continue
        assert np.isfinite(at_the_edges).all(), name

        shape = (len(awkward), -1, len(schema.classes))
        rows, direction = rng.normal(size=(2, *awkward.shape))
        if schema.input_kind != "logits":
            rows, direction = softmax(rows.reshape(shape), axis=2), direction.reshape(shape)
            direction = direction - direction.mean(axis=2, keepdims=True)
        rows, direction = rows.reshape(awkward.shape), direction.reshape(awkward.shape)
        found, function = gradient(module, rows, segments)
        expected = (function(rows + step * direction) - function(rows - step * direction)) / (2 * step)
        np.testing.assert_allclose(
            (found * direction).sum(axis=1), expected, rtol=1e-4, atol=1e-6, err_msg=name
        )


def test_the_docstring_names_the_calibrators_that_fit_steps():
    sample, _ = read_sample(*distorted(100, 2)[:2])
    stepped = {setting.make().name for setting in grid_settings() if is_step(setting.make().fit_map(sample))}
    sentence = TorchCalibrator.__doc__.split("calibrators fit:")[1].split(".")[0]
    assert set(sentence.split("``")[1::2]) == stepped


def test_the_gradient_is_whole_at_0_and_1_and_at_even_odds():
    spline = make_calibrator("spline", input_kind="logits").fit(np.log(P[:, 0] / (1 - P[:, 0])), Y == 0)
    assert torch.autograd.gradcheck(
        spline.to_torch(), torch.zeros(1, dtype=torch.float64, requires_grad=True)
    )
    platt = spline.holding(
        type(spline.calibration_)(
            read_sample(P[:, 0], Y == 0)[1], maps.Sigmoids("probability", np.array([[3.0, -1.0]]))
        )
    )
    scores = torch.tensor([0.0, 1.0], dtype=torch.float64, requires_grad=True)
    proba = platt.to_torch()(scores)[:, 1]
    torch.testing.assert_close(torch.autograd.grad(proba.sum(), scores)[0], 3 * proba * (1 - proba))


def exported(module, scores, **more):
    more = {name: value[:4].clone() for name, value in more.items()}
    shapes = dict.fromkeys(["scores", *more], BATCH)
    return torch.export.export(module, (scores[:4].clone(),), more, dynamic_shapes=shapes).module()


@pytest.mark.slow
def test_every_map_exports_for_any_batch_size():
    seen = set()
    # An export takes about a second, so each kind of map and each operation is exported once.
    for calibrator, rows, segments in every_map():
        module, scores = calibrator.to_torch(), torch.tensor(rows)
        parts = {part.kind for part in calibrator.calibration_.map.walk()}
        parts |= {(op, str(detail)) for op, _, _, detail, _ in module._steps}
        if parts <= seen:
            continue
        seen |= parts
        more = {} if segments is None else {"levels": module.levels(segments)}
        program, expected = exported(module, scores, **more), calibrator.predict_proba(rows, segments)
        for n in (1, len(rows)):
            found = program(scores[:n], **{name: value[:n] for name, value in more.items()})
            np.testing.assert_allclose(found, expected[:n], atol=1e-9, err_msg=str(parts))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"method": "lac", "calibrator": smartcal.DecisionRule(max_error=0.4, calibrator="temperature")},
        {"method": "raps", "per_class": True},
        {"calibrator": "size_matched"},
    ],
    ids=["lac", "raps", "aps"],
)
def test_sets_and_rules_export_for_any_batch_size(options):
    sets, scores = smartcal.ConformalClassifier(**options).fit(P, Y), torch.tensor(P)
    if sets.method == "lac":
        found = exported(sets.to_torch(["sets", "decision", "accepted"]), scores)(scores)
        np.testing.assert_equal(
            [x.numpy() for x in found], [sets.predict_sets(P), sets.predict(P), sets.accepts(P)]
        )
    elif sets.method == "raps":
        draw = torch.rand(300, generator=torch.Generator().manual_seed(0))
        program = exported(sets.to_torch("sets"), scores, draw=draw)
        for n in (1, 300):
            assert program(scores[:n], draw=draw[:n]).equal(
                sets.to_torch().predict_sets(scores, draw=draw)[:n]
            )
    else:
        torch.manual_seed(0)
        assert conformal.coverage(Y, exported(sets.to_torch("sets"), scores)(scores)) > 0.85


@pytest.mark.slow
def test_segments_are_never_fixed_in_an_exported_program():
    region = torch.arange(300) % 2
    module = smartcal.ConformalClassifier().fit(P, Y, segments=region).to_torch("sets")
    with pytest.raises(InputError, match=r"levels=module\.levels\(segments\)"):
        torch.export.export(module, (torch.tensor(P), region.tolist()))
    with pytest.raises(InputError, match=r"shape \(n, 1\); got \(300,\)"):
        module(torch.tensor(P), levels=region)
    with pytest.raises(InputError, match="outputs must be .*'probabilities'"):
        make_calibrator("temperature").fit(P, Y).to_torch("sets")


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [(torch.float16, "logits"), (torch.bfloat16, "logits"), (torch.bfloat16, "probabilities")],
)
def test_tensors_are_taken_as_they_come(dtype, kind):
    logits = torch.tensor(np.log(P), dtype=dtype, requires_grad=True)
    scores, y = logits * 1 if kind == "logits" else logits.softmax(1), torch.tensor(Y)
    weight = torch.linspace(1, 2, 300, dtype=dtype, requires_grad=True)

    def results(scores, y, weight, ids):
        sets = smartcal.ConformalClassifier(input_kind=kind).fit(scores, y, sample_weight=weight)
        proba, found = sets.predict_proba(scores), sets.predict_sets(scores, ids)
        stack = smartcal.StackedSmartCal(input_kind=kind).fit({"a": scores, "b": scores}, y)
        half = make_calibrator("temperature", input_kind=kind).fit(scores[:150], y[:150])
        return [
            proba,
            found,
            sets.predict_proba(scores[:1]),
            sets.predict_proba(list(scores[:3])),
            stack.predict_proba({"a": scores, "b": scores}),
            metrics.log_loss(y, proba, sample_weight=weight),
            conformal.coverage(y, found, sample_weight=weight),
            str(smartcal.assess(scores, y, input_kind=kind, sample_weight=weight)),
            str(smartcal.measure_gain(half, scores[150:], y[150:])),
        ]

    plain = (scores.detach().double().numpy(), Y, weight.detach().double().numpy(), np.arange(300))
    np.testing.assert_equal(results(scores, y, weight, torch.arange(300)), results(*plain))
    calibrator = make_calibrator("temperature", input_kind=kind).fit(scores, y)
    proba = calibrator.to_torch()(scores)
    np.testing.assert_allclose(proba.detach(), calibrator.predict_proba(scores), atol=1e-12)
    torch.nn.functional.nll_loss(proba.log(), y).backward()
    assert logits.grad.isfinite().all() and logits.grad.any()


@pytest.mark.parametrize(("width", "last"), [(3, torch.nn.Softmax(1)), (1, torch.nn.Sigmoid())])
def test_probabilities_are_refused_in_place_of_logits(width, last):
    logits = torch.tensor(np.log(P) if width == 3 else np.log(P[:, :1] / (1 - P[:, :1]))).float()
    module = (
        make_calibrator("temperature", input_kind="logits")
        .fit(logits, Y if width == 3 else Y == 0)
        .to_torch()
    )
    linear = torch.nn.Linear(width, width)
    torch.nn.init.eye_(linear.weight)
    wrong = torch.nn.Sequential(linear, last, torch.nn.Flatten(), module)
    with pytest.raises(InputError, match="come from a s.*, so they are probabilities"):
        wrong(logits[:1])
    with pytest.raises(InputError, match="come from a s.*, so they are probabilities"):
        torch.export.export(wrong, (logits,), dynamic_shapes=[BATCH])
    with torch.inference_mode(), pytest.raises(smartcal.DoubtError, match=r"all lie in \[0, 1\]"):
        wrong(logits)
    # Logits that happen to lie between 0 and 1 pass, also where their values cannot be read.
    few = torch.full((2, width), 0.4)
    torch.testing.assert_close(torch.vmap(module)(few[:, None])[:, 0], module(few))


def test_the_module_says_what_it_takes_and_gives():
    module = smartcal.ConformalClassifier().fit(P, Y).to_torch(["probabilities", "sets"])
    assert repr(module) == "TorchCalibrator(probabilities of 3 classes -> probabilities, sets)"
