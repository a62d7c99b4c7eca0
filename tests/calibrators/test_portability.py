"""A port written from the maps' docstrings, a row at a time, reproduces every file's check rows."""

from dataclasses import fields

import numpy as np
import pytest
from numpydoc.docscrape import ClassDoc
from scipy.special import expit, logsumexp, softmax

from smartcal import MultiLabelSmartCal, SmartCal, StackedSmartCal, maps
from smartcal.calibrators import grid_settings
from tests.support.scores import distorted


def logs(p):
    return np.log(np.maximum(p, 1e-15))


def below(edges, value):
    return sum(edge < value for edge in edges)


def spline(x, knots):
    distance = np.abs(np.clip(np.arcsinh(x), knots[0], knots[-1]) - np.array(knots)) / (knots[1] - knots[0])
    return [x, *(np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6, 1]


def by_class(m, p, z):
    n = len(p)
    c = np.array([logsumexp(np.delete(z, k)) if p[k] > 0.5 or n == 2 else np.log1p(-p[k]) for k in range(n)])
    x, values = z - c, []
    classes = [p.argmax()] if m.get("top_label") else [1] if n == 2 else range(n)
    for i, k in enumerate(classes):
        if m["kind"] == "curves":
            at = p[k] if m["axis"] == "probability" else x[k]
            step = m["shape"] == "step"
            values.append(m["y"][i][below(m["x"][i], at)] if step else np.interp(at, m["x"][i], m["y"][i]))
            continue
        terms = {
            "probability": [p[k], 1],
            "logit": [x[k], 1],
            "beta": [z[k], -c[k], 1],
            "beta_midpoint": [z[k] + np.log(2), -c[k] - np.log(2)],
            "quadratic": [x[k], x[k] ** 2, 1],
        }.get(m["basis"]) or spline(x[k], m["knots"][i])
        values.append(expit(np.dot(m["coefficients"][i], terms)))
    if len(values) > 1:
        return np.array(values) / sum(values)
    rest = np.delete(np.maximum(p, 1e-15), classes[0])
    return np.insert((1 - values[0]) * rest / rest.sum(), classes[0], values[0])


def apply(m, p, z, levels=()):
    entropy = -p @ z
    match m["kind"]:
        case "identity":
            return p
        case "smoothing":
            return (1 - m["amount"]) * p + m["amount"] / len(p)
        case "chain":
            for step in m["steps"]:
                p = apply(step, p, z, levels)
                z = logs(p)
            return p
        case "mixture":
            return sum(
                w * apply(member, p, z, levels) for w, member in zip(m["weights"], m["members"], strict=True)
            )
        case "temperature":
            return softmax(m["inverse"] * z)
        case "binned_temperature":
            a, b = below(m["confidence_edges"], p.max()), below(m["entropy_edges"], entropy)
            return softmax(m["inverses"][a * (1 + len(m["entropy_edges"])) + b] * z)
        case "entropy_gate":
            return apply(m["accepted"], p, z) if entropy <= m["threshold"] else np.full(len(p), 1 / len(p))
        case "affine":
            f, w = (
                {"log": z, "centred": z - z.mean(), "sqrt": np.sqrt(p)}[m["feature"]],
                np.array(m["weights"]),
            )
            return softmax(m["inverse"] * z + (w @ f if w.ndim == 2 else w * f) + m["bias"])
        case "link":
            ends = [np.log(p + e) for e in m["low"]] + [-np.log(1 + e - p) for e in m["high"]]
            return softmax(np.dot(m["coefficients"], [z, p, -np.log(1 - z), *ends]))
        case "radial":
            v = np.log(p + m["offset"])
            u = np.dot(m["axes"], np.arcsinh((v - v.mean() - m["middle"]) / m["spread"]))
            r = np.exp(-np.sqrt(((u - np.array(m["centres"])) ** 2).sum(axis=1) + 1e-4))
            return softmax(logs(apply(m["base"], p, z)) + np.dot(m["weights"], r) + m["bias"])
        case "logit_curve":
            return softmax([0, np.interp(z[1] - z[0], m["knots"], m["log_odds"])])
        case "segmented":
            found = [(column, level) for column, level in enumerate(levels) if level >= 0]
            slope = max(1 + sum(m["slopes"][c][level] for c, level in found), 0.05)
            rows = [m["biases"][c][level] for c, level in found]
            bias = sum(np.array(row if len(row) > 1 else [0, *row]) for row in rows)
            return softmax(slope * logs(apply(m["base"], p, z)) + bias)
        case "keep_top":
            q, t = apply(m["inner"], p, z, levels), p.argmax()
            others = np.sort(np.delete(q, t))[::-1]
            cut = np.minimum(q, max(np.mean([q[t], *others[:j]]) for j in range(len(p))) * (1 - 1e-9))
            cut[t] += q.sum() - cut.sum()
            return cut
    return by_class(m, p, z)


@pytest.mark.parametrize(("k", "scale"), [(2, None), (4, None), (3, 20)])
def test_the_documented_formulas_give_the_check_rows(k, scale):
    scores, y, _ = distorted(200, k)
    for setting in grid_settings():
        calibrator = setting.make().set_params(input_kind="logits" if scale else "probabilities")
        document = calibrator.fit(scale * np.log(scores) if scale else scores, y).to_document()
        for row, expected in zip(*document["check"].values(), strict=True):
            p = softmax(row) if scale else np.array(row if k > 2 else [1 - row[1], row[1]])
            z = np.maximum(np.log(p), document["schema"]["log_floor"]) if scale else logs(p)
            found = np.maximum(apply(document["map"], p, z), 1e-15)
            np.testing.assert_allclose(found / found.sum(), expected, atol=1e-7, err_msg=str(setting))


@pytest.mark.parametrize("task", ["two classes", "top class kept", "many labels"])
def test_the_documented_formulas_hold_with_segments(task):
    scores, y, _ = distorted(600, 2 if task == "two classes" else 3)
    segments = {"idle": np.zeros(600), "telling": np.where(np.arange(600) % 2, y, 0)}
    if task == "many labels":
        document = MultiLabelSmartCal().fit(scores, np.eye(3)[y], segments=segments).to_document()
    else:
        model = SmartCal(budget=2, preserve="auto" if task == "two classes" else "prediction")
        document = model.fit(scores, y, segments=segments).to_document()
    check = document["check"]
    for row, levels, expected in zip(check["scores"], check["segments"], check["probabilities"], strict=True):
        if task == "many labels":
            pairs = zip(document["labels"], np.array([[1 - s, s] for s in row]), strict=True)
            found = [apply(label["map"], p, logs(p), levels)[1] for label, p in pairs]
        else:
            found = apply(document["map"], np.array(row), logs(row), levels)
        np.testing.assert_allclose(found, expected, atol=1e-7)


def read_alone(schema, v):
    """A lone score's p and z."""
    if schema["input_kind"] == "percentages":
        return (p := np.array([1 - v / 100, v / 100])), logs(p)
    if schema["input_kind"] == "ratings":
        x = 4 * np.arcsinh(np.clip((v - schema["centre"][0]) / schema["unit"][0], -1e5, 1e5) / 4)
    else:
        x = v - np.log(max(-np.expm1(v), 1e-15))
    return softmax([0, x]), np.maximum([0, x] - logsumexp([0, x]), schema["log_floor"])


def test_the_documented_formulas_hold_for_several_scores_of_each_kind():
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.4
    a, b, c = expit(rng.normal(y - 0.5, size=(3, 600)))
    a[rng.random(600) < 0.4 * y] = np.nan
    scores = {"percentages": 100 * a, "log_probabilities": np.log(b), "ratings": 300 + 500 * c}
    document = StackedSmartCal(input_kind={kind: kind for kind in scores}).fit(scores, y).to_document()
    pool, schemas = document["map"], document["schema"]["scores"]
    w, prior = np.array(pool["weights"]) + 1e-6, np.array(pool["prior"])
    assert np.any(pool["absent"])
    for row, expected in zip(*document["check"].values(), strict=True):
        has = np.array([v is not None for v in row])
        s = w * has / w[has].sum()
        g = min(s @ (1 - s) / (1 - np.sum((w / w.sum()) ** 2)), 1)
        total = prior + g * np.array(pool["bias"]) + ~has @ np.array(pool["absent"])
        for i in np.flatnonzero(has):
            own = apply(pool["members"][i], *read_alone(schemas[i], row[i]))
            total += s[i] * (1 + g * (w.sum() - 1)) * (logs(own) - prior)
        np.testing.assert_allclose(softmax(total), expected, atol=1e-7)


def test_every_map_documents_exactly_its_stored_fields():
    for cls in (getattr(maps, name) for name in maps.__all__):
        if isinstance(cls, type) and maps.FittedMap in cls.__bases__:
            doc = ClassDoc(cls)
            named = [name for entry in doc["Parameters"] for name in entry.name.split(", ")]
            assert named == [field.name for field in fields(cls)] and doc["Notes"], cls.kind
