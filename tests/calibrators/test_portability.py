"""A port written from docs/calibrator-file.md, a row at a time, reproduces every file's check rows."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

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


def apply(m, p, z):
    entropy = -p @ z
    match m["kind"]:
        case "identity":
            return p
        case "smoothing":
            return (1 - m["amount"]) * p + m["amount"] / len(p)
        case "chain":
            for step in m["steps"]:
                p = apply(step, p, z)
                z = logs(p)
            return p
        case "mixture":
            return sum(w * apply(member, p, z) for w, member in zip(m["weights"], m["members"], strict=True))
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
    return by_class(m, p, z)


@pytest.mark.parametrize(("k", "scale"), [(2, None), (4, None), (3, 20)])
def test_the_documented_formulas_give_the_check_rows(k, scale):
    scores, y, _ = distorted(200, k)
    for setting in grid_settings():
        calibrator = setting.make().set_params(input_kind="logits" if scale else "probabilities")
        document = calibrator.fit(scale * np.log(scores) if scale else scores, y).to_document()
        for row, expected in zip(*document["check"].values(), strict=True):
            p = softmax(row) if scale else np.array(row)
            z = np.maximum(np.log(p), document["schema"]["log_floor"]) if scale else logs(p)
            found = np.maximum(apply(document["map"], p, z), 1e-15)
            np.testing.assert_allclose(found / found.sum(), expected, atol=1e-7, err_msg=str(setting))
