"""A joined ONNX graph gives what the model gives when the library follows it."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import numpy_helper, parser
from scipy.special import expit, softmax

import smartcal
from smartcal import InputError, make_calibrator
from tests.support.scores import draw_labels

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(400, 4)).astype(np.float32), RNG.normal(size=(4, 3)).astype(np.float32)
LOGITS = X @ W
Y = draw_labels(softmax(LOGITS / 2, axis=1), RNG)
LINEAR = "(float[batch, 4] x) => (float[batch, 3] y) { y = Gemm(x, w, b) }"
SOFTMAX = "(float[batch, 4] x) => (float[batch, 3] y) { z = Gemm(x, w, b) y = Softmax(z) }"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(text=LINEAR, opset=17, ir=8, **saving):
    model = parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}]> network {text}')
    weights = {"w": W, "b": np.zeros(3, np.float32), "w1": W[:, :1]}
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    if ir < 4:
        for name, value in weights.items():
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, value.shape))
    onnx.save(model, "network.onnx", **saving)
    return "network.onnx"


def run(path, x=X, **feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    found = session.run(None, {session.get_inputs()[0].name: x, **feed})
    return dict(zip((output.name for output in session.get_outputs()), found, strict=True))


def on_logits():
    return make_calibrator("dirichlet", input_kind="logits").fit(LOGITS, Y)


def on_probabilities(y=Y, **options):
    return make_calibrator("temperature", **options).fit(softmax(LOGITS, axis=1), y)


def assert_joins(calibrator, after, output="y", **options):
    calibrator.export("joined.onnx", after=after, **options)
    for rows in (X[:1], X):
        expected = calibrator.predict_proba(run(after, rows)[output])
        np.testing.assert_allclose(run("joined.onnx", rows)["probabilities"], expected, atol=1e-9)


@pytest.mark.parametrize(("opset", "ir"), [(8, 3), (9, 4), (13, 7), (17, 8), (18, 10), (21, 10), (23, 11)])
def test_any_version_joins_and_a_newer_one_is_kept(opset, ir):
    assert_joins(on_logits(), network(opset=opset, ir=ir))
    joined = onnx.load("joined.onnx")
    assert (joined.opset_import[0].version, joined.ir_version) == (max(opset, 17), max(ir, 8))
    assert [value.name for value in (*joined.graph.input, *joined.graph.output)] == [
        "x",
        "probabilities",
        "raw_y",
    ]


def test_names_that_the_calibrator_uses_too():
    text = """(float[n, 4] scores) => (float[n, 3] probabilities) {
        v0 = Gemm(scores, w, b)  c0 = Constant<value = bool {1}>()  raw_probabilities = Identity(v0)
        sets = Softmax(raw_probabilities)
        probabilities = If(c0) <then_branch = a () => (float[n, 3] v1) { v1 = Identity(sets) },
                                else_branch = b () => (float[n, 3] v2) { v2 = Neg(sets) }> }"""
    sets = smartcal.ConformalClassifier().fit(softmax(LOGITS, axis=1), Y)
    assert_joins(sets, network(text), "probabilities")
    with pytest.raises(InputError, match="needs the name 'draw'"):
        sets.export("joined.onnx", after=network(SOFTMAX.replace("(x,", "(draw,").replace("] x", "] draw")))


@pytest.mark.parametrize(("name", "code"), [("float16", 10), ("double", 11)])
def test_other_types(name, code):
    text = f"(float[n, 4] x) => ({name}[n, 3] y) {{ z = Gemm(x, w, b) y = Cast<to = {code}>(z) }}"
    on_logits().export("joined.onnx", after=network(text))
    found = run("joined.onnx")
    assert found["raw_y"].dtype == np.dtype(name)
    # The runtime may skip the rounding to half precision between two casts.
    np.testing.assert_allclose(found["probabilities"], on_logits().predict_proba(found["raw_y"]), atol=1e-3)


@pytest.mark.parametrize("opset", [13, 20])
def test_weights_in_another_file_come_along(tmp_path, monkeypatch, opset):
    after = network(opset=opset, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "out").mkdir()
    on_logits().export("out/joined.onnx", after=after)
    (tmp_path / "weights").unlink()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["joined.onnx"]
    expected = on_logits().predict_proba(LOGITS)
    np.testing.assert_allclose(run("out/joined.onnx")["probabilities"], expected, atol=1e-5)
    with pytest.raises(InputError, match="weights that network.onnx keeps in another file"):
        on_logits().export("out/joined.onnx", after=after)


def test_weights_too_large_for_one_file_stay_outside(tmp_path, monkeypatch):
    model = onnx.load(network())
    model.graph.initializer.append(numpy_helper.from_array(np.ones(50_000, np.float32), "large"))
    onnx.save(model, "network.onnx", save_as_external_data=True, location="weights")
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 100_000)
    for _ in range(2):
        assert_joins(on_logits(), "network.onnx")
        assert 200_000 <= (tmp_path / "joined.onnx.data").stat().st_size < 300_000


def test_several_outputs():
    text = (
        "(float[n, 4] x) => (float[n, 3] other, float[n, 3] NAME) { NAME = Gemm(x, w, b) other = Neg(NAME) }"
    )
    assert_joins(on_logits(), network(text.replace("NAME", "logits")), "logits")
    after = network(text.replace("NAME", "y"))
    for columns in (None, ["z"], []):
        with pytest.raises(InputError, match="'other', 'y'"):
            on_logits().export("joined.onnx", after=after, columns=columns)
    assert_joins(on_logits(), after, columns="y")
    np.testing.assert_allclose(run("joined.onnx")["raw_other"], -LOGITS, atol=1e-5)


def test_a_stack_takes_an_output_for_each_score():
    text = "(float[n, 4] x) => (float[n, 3] p, float[n, 3] z) { z = Gemm(x, w, b) p = Softmax(z) }"
    scores = run(network(text))
    stack = smartcal.StackedSmartCal(input_kind={"z": "logits"}).fit({"z": scores["z"], "p": scores["p"]}, Y)
    stack.export("joined.onnx", after="network.onnx")
    np.testing.assert_allclose(run("joined.onnx")["probabilities"], stack.predict_proba(scores), atol=1e-9)
    other = network(text.replace(" p,", " q,").replace(" p =", " q ="))
    with pytest.raises(InputError, match="'q' comes from a softmax"):
        stack.export("joined.onnx", after=other, columns=["q", "z"])


@pytest.mark.parametrize("estimator", [smartcal.MultiLabelSmartCal, smartcal.StackedSmartCal])
def test_outputs_with_the_fitted_names_are_taken_in_any_order(estimator):
    text = "(float[n, 4] x) => (float[n, 1] u, float[n, 1] v) { u = MatMul(x, w1) v = Sin(u) }"
    scores = pd.DataFrame({name: values[:, 0] for name, values in run(network(text)).items()})
    y = np.random.default_rng(0).random((400, 2)) < expit(scores.to_numpy())
    is_stack = estimator is smartcal.StackedSmartCal
    fitted = estimator(input_kind="logits").fit(*((dict(scores), y[:, 0]) if is_stack else (scores, y)))
    fitted.export("joined.onnx", after="network.onnx", columns=["v", "u"])
    np.testing.assert_allclose(run("joined.onnx")["probabilities"], fitted.predict_proba(scores), atol=1e-9)


@pytest.mark.parametrize("names", [("bad", "good"), (0, 1)])
def test_a_fit_on_the_first_of_two_columns_is_not_joined_backwards(names):
    after = network(
        "(float[n, 4] x) => (float[n, 2] y) "
        "{ z = MatMul(x, w1) m = Neg(z) both = Concat<axis = 1>(z, m) y = Softmax(both) }"
    )
    scores = run(after)["y"]
    y = np.where(np.random.default_rng(0).random(400) < scores[:, 0], *names)
    with pytest.raises(InputError, match="first or the second"):
        make_calibrator("beta", positive=names[0]).fit(scores[:, 0], y).export("joined.onnx", after=after)
    assert_joins(make_calibrator("beta", positive=names[1]).fit(scores[:, 1], y), after)
    named = pd.DataFrame(scores, columns=names)
    assert_joins(make_calibrator("beta", positive=names[0]).fit(named, y), after)
    # The remedy also serves a model whose classes are not in sorted order.
    turned = np.where(y == names[0], *names[::-1])
    named = pd.DataFrame(scores, columns=list(map(str, names[::-1])))
    assert_joins(make_calibrator("beta", positive=names[0]).fit(named, turned), after)


@pytest.mark.parametrize("first_class", [False, True])
def test_a_lone_score(first_class):
    y = np.where(RNG.random(400) < expit(LOGITS[:, 0] / 2), *("ab" if first_class else "ba"))
    positive = "a" if first_class else "b"
    lone = make_calibrator("beta", input_kind="logits", positive=positive).fit(LOGITS[:, 0], y)
    assert_joins(lone, network("(float[n, 4] x) => (float[n, 1] y) { y = MatMul(x, w1) }"))
    flat = "(float[n, 4] x) => (float[n] y) { z = MatMul(x, w1) s = Sigmoid(z) y = Squeeze<axes = [1]>(s) }"
    with pytest.raises(InputError, match="comes from a sigmoid"):
        lone.export("joined.onnx", after=network(flat, 11))
    assert_joins(make_calibrator("beta", positive=positive).fit(expit(LOGITS[:, 0]), y), "network.onnx")


def test_many_labels_and_a_confidence():
    labels = smartcal.MultiLabelSmartCal(input_kind="logits").fit(LOGITS, np.eye(3)[Y])
    assert_joins(labels, network())
    confidence = smartcal.SmartCal(input_kind="confidence", budget=2).fit(
        expit(LOGITS[:, 0]), np.where(Y == 0, "right", "wrong")
    )
    assert_joins(
        confidence, network("(float[n, 4] x) => (float[n, 1] y) { z = MatMul(x, w1) y = Sigmoid(z) }")
    )
    pair = (
        "(float[n, 4] x) => (float[n, 2] y) { z = MatMul(x, w1) c = Concat<axis = 1>(z, z) y = Softmax(c) }"
    )
    with pytest.raises(InputError, match="takes 1, for a confidence alone"):
        confidence.export("joined.onnx", after=network(pair))


def test_sets_a_rule_and_segments():
    region, draw = RNG.choice(["north", "south"], 400), RNG.random(400)
    rule = smartcal.DecisionRule(max_error=0.45, calibrator="temperature")
    sets = smartcal.ConformalClassifier(calibrator=rule, input_kind="logits").fit(LOGITS, Y, segments=region)
    sets.export("joined.onnx", after=network(opset=13))
    sets.export("alone.onnx")
    found = run("joined.onnx", segment_0=region.astype(object), draw=draw)
    logits = found.pop("raw_y").astype(float)
    np.testing.assert_equal(found, run("alone.onnx", logits, segment_0=region.astype(object), draw=draw))
    np.testing.assert_array_equal(found["accepted"], sets.accepts(logits, region))
    own_draws = run("joined.onnx", segment_0=region.astype(object))["sets"]
    assert smartcal.conformal.coverage(Y, own_draws) > 0.85


def test_a_mismatch_stops_and_writes_nothing(tmp_path):
    four = make_calibrator("temperature", input_kind="logits").fit(X, X.argmax(axis=1))
    cube = "(float[n, t, 4] x) => (float[n, t, 3] y) { y = MatMul(x, w) }"
    for calibrator, text, message in (
        (on_logits(), SOFTMAX, "comes from a softmax, so it holds probabilities, but .* fitted on logits"),
        (on_probabilities(), LINEAR, 'comes from a linear layer.*input_kind="logits"'),
        (on_probabilities(), SOFTMAX.replace("Softmax", "LogSoftmax"), "comes from a log-softmax"),
        (four, LINEAR, "gives 3 scores for each row in 'y', but the calibrator takes 4"),
        (on_logits(), cube, r"has shape \('n', 't', 3\)"),
        (on_logits(), "(float[n, 4] x) => (int64[n, 1] y) { y = ArgMax<axis = 1>(x) }", "no output of float"),
    ):
        with pytest.raises(InputError, match=message):
            calibrator.export("joined.onnx", after=network(text))
    assert [path.name for path in tmp_path.iterdir()] == ["network.onnx"]
    assert_joins(on_logits(), network(SOFTMAX.replace("Softmax", "LogSoftmax")))


def test_a_width_that_the_graph_leaves_open_is_checked_when_it_runs():
    on_logits().export("joined.onnx", after=network("(float[n, k] x) => (float[n, k] y) { y = Neg(x) }"))
    np.testing.assert_allclose(
        run("joined.onnx", -LOGITS)["probabilities"], on_logits().predict_proba(LOGITS)
    )
    with pytest.raises(Exception, match="cannot be reshaped"):
        run("joined.onnx", X[:3])


def test_wrong_files(tmp_path):
    (tmp_path / "network.pt").write_bytes(b"PK\x03\x04 a checkpoint")
    (tmp_path / "empty.onnx").touch()
    on_logits().export("joined.onnx", after=network())
    for path, after, message in (
        ("c.onnx", "absent.onnx", "Cannot read absent.onnx"),
        ("c.onnx", "network.pt", "not an ONNX model"),
        ("c.onnx", "empty.onnx", "not an ONNX model"),
        ("c.onnx", "joined.onnx", "holds a calibrator already"),
        ("c.onnx", on_logits().to_torch(), "torch.onnx.export first"),
        ("c.sql", "network.onnx", r"must end in \.onnx"),
        ("network.onnx", "network.onnx", "would replace the model"),
    ):
        with pytest.raises(InputError, match=message):
            on_logits().export(path, after=after)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("name", ["logistic", "forest", "perceptron", "lightgbm"])
@pytest.mark.parametrize("k", [2, 3])
def test_scikit_learn_and_lightgbm(name, zipmap, k):
    import lightgbm
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn import ensemble, linear_model, neural_network

    y = np.array(["a", "b", "c"])[Y % k]
    model = {
        "logistic": linear_model.LogisticRegression(),
        "forest": ensemble.RandomForestClassifier(5, max_depth=3, random_state=0),
        "perceptron": neural_network.MLPClassifier(8, learning_rate_init=0.05, max_iter=20, random_state=0),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
    }[name].fit(X, y)
    if name == "lightgbm":
        graph = onnxmltools.convert_lightgbm(
            model, initial_types=[("x", FloatTensorType([None, 4]))], zipmap=zipmap
        )
    else:
        graph = skl2onnx.to_onnx(model, X[:1], options={"zipmap": zipmap})
    onnx.save(graph, "model.onnx")
    scores = model.predict_proba(X)
    calibrator = make_calibrator("temperature").fit(scores, y)
    calibrator.export("joined.onnx", after="model.onnx")
    np.testing.assert_allclose(
        run("joined.onnx")["probabilities"], calibrator.predict_proba(scores), atol=1e-5
    )
    with pytest.raises(InputError, match="so it holds probabilities"):
        make_calibrator("temperature", input_kind="logits").fit(np.log(scores + 1e-3), y).export(
            "joined.onnx", after="model.onnx"
        )
    if zipmap or name != "perceptron":  # That graph names its classes only where it picks a label.
        backwards = pd.DataFrame(scores, columns=model.classes_).iloc[:, ::-1]
        for other in (
            make_calibrator("temperature", classes=list(backwards)).fit(backwards, y),
            make_calibrator("temperature").fit(scores, np.char.add(y, "x")),
        ):
            with pytest.raises(InputError, match="The model's classes are 'a', 'b'"):
                other.export("joined.onnx", after="model.onnx")
    make_calibrator("temperature").fit(scores, Y % k).export("joined.onnx", after="model.onnx")


def test_the_command(command, tmp_path):
    on_logits().save("c.json")
    command("export", "c.json", "--out", "command.onnx", "--after", network(), "--column", "y")
    on_logits().export("joined.onnx", after="network.onnx")
    assert (tmp_path / "command.onnx").read_bytes() == (tmp_path / "joined.onnx").read_bytes()
    refused = command("export", "c.json", "--out", "c.onnx", "--after", network(SOFTMAX), code=2)
    assert "--kind probabilities" in " ".join(refused.err.split())
