"""Rare events and time limits: python -m benchmarks.large_inputs [rare-events] [time-limits]."""

import sys
import time
import warnings

import numpy as np
from scipy.special import expit, logit, softmax

from benchmarks._real_data import RESULTS
from smartcal import SmartCal, estimate_gain, make_calibrator, metrics
from smartcal_workers.evaluation import markdown_table

N_ROWS, SPREAD, SEEDS = 1_000_000, 1.5, (0, 1, 2)


def expected_loss(truth, proba):
    return float(-(truth * np.log(proba[:, 1]) + (1 - truth) * np.log(proba[:, 0])).mean())


def rare_events():
    rows = []
    for rate in (1e-3, 1e-4, 1e-5):
        for shift in (-4, 4):
            events, predicted, ratios = [], [], []
            for seed in SEEDS:
                rng = np.random.default_rng([seed, shift > 0])
                true, fresh = rng.normal(logit(rate) - SPREAD**2 / 2, SPREAD, (2, N_ROWS))
                y, scores = rng.random(N_ROWS) < expit(true), expit(true + shift)
                ours, platt = (model.fit(scores, y) for model in (SmartCal(), make_calibrator("platt")))
                events.append(y.sum())
                predicted.append(ours.predict_proba(scores)[:, 1].sum() / y.sum())
                loss, reference = (
                    expected_loss(expit(fresh), one.predict_proba(expit(fresh + shift)))
                    for one in (ours, platt)
                )
                ratios.append(loss / reference)
            spans = (f"{min(values):.3f} to {max(values):.3f}" for values in (predicted, ratios))
            rows.append([f"1 in {1 / rate:,.0f}", f"{shift:+}", f"{min(events)} to {max(events)}", *spans])
    return (
        f"# Rare events\n\n{N_ROWS:,} rows whose true logits are normal, with scores off by a constant; "
        f"the range over {len(SEEDS)} seeds. The log loss is that expected on as many new rows.\n\n"
        + markdown_table(
            ["Rate", "Logits off by", "Events", "Predicted over observed", "Log loss over Platt's"], rows
        )
    )


def planted(n, k, seed):
    """Scores off by a temperature of 2 and by class offsets; their labels; the truth."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5 if k == 2 else 3.0, (n, k))
    truth = softmax(logits, axis=1)
    y = (rng.random((n, 1)) > truth.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return softmax(2 * (logits + np.linspace(-0.4, 0.4, k)), axis=1), y, truth


def time_limits():
    SmartCal().fit(*planted(200, 2, 0)[:2])
    rows = []
    for n, k in ((5_000_000, 2), (500_000, 10), (50_000, 100)):
        (scores, y, _), (new, new_y, _) = planted(n, k, 0), planted(20_000, k, 1)
        for limit, budget in ((1, None), (5, None), (5, 100), (15, 100)):
            started = time.perf_counter()
            fitted = SmartCal(time_limit=limit, budget=budget).fit(scores, y)
            seconds = time.perf_counter() - started
            loss = metrics.log_loss(new_y, fitted.predict_proba(new))
            sampled = "yes" if any("of the" in note and "rows" in note for note in fitted.notes_) else "no"
            rows.append(
                [f"{n:,} × {k}", limit, budget or "default", f"{seconds:.1f}", sampled, f"{loss:.4f}"]
            )
    header = ["Rows × classes", "Limit, s", "Budget", "Took, s", "Rows sampled", "Log loss on new rows"]
    sections = [
        "# Time limits",
        "`python -m benchmarks.large_inputs time-limits`: simulated scores in arrays, timed by the clock.",
        "## `SmartCal(time_limit=...).fit`",
        markdown_table(header, rows),
        "## `estimate_gain` of such a fit",
        "The target is that a limit of 5 seconds or more is overrun by at most half.",
        markdown_table(["Rows × classes", "Limit, s", "Took, s", "Notes"], list(gains_in_time())),
    ]
    return "\n\n".join(sections)


def gains_in_time():
    for n, k in ((5_000_000, 2), (50_000, 100)):
        scores, y, _ = planted(n, k, 0)
        for limit in (5, 20):
            started = time.perf_counter()
            gain = estimate_gain(SmartCal(time_limit=limit), scores, y)
            yield [f"{n:,} × {k}", limit, f"{time.perf_counter() - started:.1f}", " ".join(gain.notes)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("rare-events", "time-limits"):
        text = {"rare-events": rare_events, "time-limits": time_limits}[name]() + "\n"
        (RESULTS / f"{name.replace('-', '_')}.md").write_text(text)
        print(text)
