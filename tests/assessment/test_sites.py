"""Pooled sites, confidence levels, the rows needed and saved figures."""

import json
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from scipy.special import expit, logit

from smartcal import InputError, assess, compare, rows_needed, save_figure
from smartcal.assessment import plot_calibration_curve, plot_forest
from smartcal.report import write_check_report
from smartcal.stats import RandomEffects


def patients(sizes, seed=0, mean=-1.5, between=0.3):
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(mean, 1.2, len(site))
    shift, slope = rng.normal([[0], [1]], [[between], [between / 2]], (2, len(sizes)))[:, site]
    return expit(x), 1 * (rng.random(len(x)) < expit(mean + shift + slope * (x - mean))), site


@pytest.fixture(scope="module")
def found():
    p, y, site = patients([400, 300, 300, 20])
    names = np.array(["<script>a", "$x_$", "north", "empty"])[site]
    return assess(p, y * (site < 3), segments={"site": names}, confidence=0.9)


def test_random_effects_against_recorded_values_of_metafor():
    fit = RandomEffects.of(np.array([0.6, 0.95, 1.2, 0.8, 0.7]), np.array([0.01, 0.02, 0.015, 0.05, 0.004]))
    # From metafor's rma(yi, vi, method="REML", test="adhoc").
    assert [fit.tau2, *fit.pooled(0.95), fit.i_squared, fit.p_value] == pytest.approx(
        [0.0467081, 0.840966, 0.528376, 1.15356, 0.790226, 0.00120636], rel=1e-4
    )


def test_with_large_sites_pooling_is_the_usual_two_stage_method():
    p, y, site = patients([6000] * 5)
    found = assess(p, y, segments=site, doubts=())
    for name, link in (("slope", np.asarray), ("observed_over_expected", np.log), ("auc", logit)):
        value, low, high = link(
            np.array([own.table.loc[name] for own in found.by_segment["segment"].values()])
        ).T
        usual = RandomEffects.of(value, ((high - low) / 2 / 1.96) ** 2)
        pooled = link(found.pooled["segment"].loc[name, ["value", "low", "high"]].to_numpy())
        assert pooled == pytest.approx(usual.pooled(0.95), abs=0.005)


@pytest.mark.slow
def test_sites_without_events_do_not_bias_the_pooled_ratio():
    p, y, site = patients([60] * 80, mean=-4.5, between=0)
    pooled = assess(p, y, segments=pd.Categorical(site), doubts=()).pooled["segment"]
    ratio = pooled.loc["observed_over_expected"]
    assert (np.bincount(site, y) == 0).sum() > 10 and ratio["levels"] == 80 and "slope" not in pooled.index
    assert ratio["value"] == pytest.approx(y.sum() / p.sum(), rel=0.05)


@pytest.mark.slow
def test_sites_beyond_those_shown_are_pooled_too():
    p, y, site = patients([60] * 100 + [40] * 30, mean=-0.5, between=0)
    y = y * ((site < 100) | (np.arange(len(y)) % 4 == 0))
    found = assess(p, y, segments=pd.Categorical(site), doubts=())
    ratio = found.pooled["segment"].loc["observed_over_expected"]
    assert len(found.by_segment["segment"]) == 100 and "draw on all of them" in found.notes[-1]
    assert ratio["levels"] == 130 and ratio["high"] < 0.95 < y[site < 100].sum() / p[site < 100].sum()


def test_every_site_is_listed_and_has_a_row_in_a_frame():
    p, y, site = patients([40] * 22)
    found = assess(p, y, segments={"site": np.char.add("H", site.astype(str))}, doubts=())
    assert all(f"\nH{k} " in str(found) for k in range(22))
    row = found.segment_tables["site"].loc["H7"]
    assert (row["rows"], row["events"]) == (40, y[site == 7].sum())
    assert row["observed_over_expected"] == pytest.approx(y[site == 7].sum() / p[site == 7].sum())
    assert row["auc_low"] == found.by_segment["site"]["H7"].table.loc["auc", "low"]


def test_a_wrong_certainty_explains_a_sites_verdict_and_the_log_loss():
    p, y, site = patients([300] * 3, between=0)
    assert "infinite" not in str(assess(p, y))
    p[np.flatnonzero(y == 0)[0]] = 1
    text = str(assess(p, y, segments=site))
    assert re.search("“0” is miscalibrated for a reason .* 0 or 1 was wrong in 1 row", text)
    assert "infinite log loss. It counts as 34.5 here, in 1 row" in text


def test_a_comparison_says_which_model_is_better():
    p, y, _ = patients([1500], between=0)
    noisy = expit(logit(p) + np.random.default_rng(1).normal(0, 2, len(p)))
    text = str(compare({"noisy": noisy, "true": p, "high": noisy**0.2}, y, doubts=()))
    assert "Compared with noisy, true is better in AUC, Brier score and log loss." in text
    assert "high is worse in Brier score and log loss, and not clearly different in AUC." in text


@pytest.mark.parametrize("name", ["A", "University Hospital of North Durham, 2"])
def test_no_texts_overlap_in_the_smallest_forest_plot(name, tmp_path, monkeypatch):
    p, y, site = patients([1200] * 6)
    found = assess(p, y, segments=np.char.add(name, site.astype(str)), doubts=())
    with pytest.raises(InputError) as refused:
        save_figure(found, tmp_path / "a.png", "forest", size=(40, 40))
    boxes = []

    def measure(figure, *_, **__):
        figure.draw_without_rendering()
        ax = figure.axes[0]
        texts = [*ax.texts, *(text for own in ax.child_axes for text in (own.title, own.xaxis.label))]
        boxes.extend(text.get_window_extent() for text in texts if text.get_text())

    monkeypatch.setattr(Figure, "savefig", measure)
    save_figure(
        found, tmp_path / "a.png", "forest", size=tuple(map(int, re.findall(r"\d+", str(refused.value))))
    )
    assert len(boxes) == 22 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_prediction_interval_covers_where_the_spread_is_hard_to_see():
    rng, variances, held = np.random.default_rng(0), np.full(20, 4.0), []
    for _ in range(400):
        _, low, high = RandomEffects.of(rng.normal(0, 5**0.5, 20), variances).prediction(0.95)
        held.append(stats.norm.cdf(high) - stats.norm.cdf(low))
    assert 0.93 < np.mean(held) < 0.98


def test_only_three_or_more_categories_are_pooled():
    p, y, site = patients([300] * 3)
    found = assess(p, y, segments={"age": p * 90, "sex": site % 2}, time=site, doubts=())
    assert found.pooled == {}
    with pytest.raises(InputError, match="3 or more sites"):
        plot_forest(found)


def test_the_forest_plot_draws_each_site_and_the_pooled_figure(found):
    ratio = plot_forest(found, ax=Figure().subplots()).child_axes[1]
    squares = next(line for line in ratio.lines if line.get_marker() == "s")
    values = [own.table.loc["observed_over_expected", "value"] for own in found.by_segment["site"].values()]
    assert squares.get_xdata().tolist() == [value for value in values if value] and 0 in values
    pooled = found.pooled["site"].loc["observed_over_expected", ["low", "value", "high"]]
    assert ratio.patches[0].get_xy()[:3, 0] == pytest.approx(pooled.to_numpy())


def test_every_interval_follows_the_confidence_level_and_the_verdict_does_not():
    p, y, site = patients([700] * 3)
    other = p ** np.resize([1.2, 1.8], len(p))
    usual, strict = (
        compare({"a": p, "b": other}, y, segments=site, grades=[0.2], confidence=level)
        for level in (0.95, 0.99)
    )
    before, after = usual.assessments["b"], strict.assessments["b"]
    pairs = [(getattr(before, key), getattr(after, key)) for key in ("table", "curve", "grades")]
    pairs += [(before.pooled["segment"], after.pooled["segment"])]
    pairs += [
        (before.decision_curve[:30], after.decision_curve[:30]),
        (usual.differences["b"], strict.differences["b"]),
    ]
    for old, new in pairs:
        assert (new["high"] - new["low"] > 1.1 * (old["high"] - old["low"])).all()
    losses = -np.log(np.where(y, p, 1 - p)) + np.log(np.where(y, other, 1 - other))
    interval = stats.ttest_1samp(-losses, 0).confidence_interval(0.99)
    assert strict.differences["b"].loc["log_loss", ["low", "high"]].tolist() == pytest.approx(interval)
    assert (after.verdict, after.p_value) == (before.verdict, before.p_value)


def test_a_low_confidence_level_does_not_make_a_gap_small():
    rng = np.random.default_rng(1)
    x = rng.normal(0, 1.5, 12_000)
    y = rng.random(len(x)) < expit(0.93 * x)
    loose = assess(expit(x), y, confidence=0.5)
    assert loose.table.loc["slope", "low"] > 0.9 and loose.table.loc["ici", "high"] < 0.02
    assert loose.verdict == "miscalibrated"


def test_no_text_names_another_level_and_names_stay_text(found, tmp_path):
    write_check_report(tmp_path / "a.html", found)
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "Forest plot by site" in page
    for text in (page, found._repr_html_(), rows_needed(found)._repr_html_()):
        assert "90% interval" in text and not re.search("95% (interval|band)|at 95%|<script", text)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["pooled"]["site"]["slope"]["levels"] == 3


@pytest.mark.slow
def test_the_interval_of_a_high_auc_covers_with_few_events():
    rng, y, held = np.random.default_rng(0), np.arange(215) < 15, 0
    for _ in range(60):
        scores = rng.normal(y * stats.norm.ppf(0.98) * 5**0.5, 1 + y)
        _, low, high = assess(expit(scores), y, doubts=()).table.loc["auc"]
        held += low <= 0.98 <= high
    assert held >= 56


def test_a_slope_from_two_events_claims_nothing():
    p = np.linspace(0.02, 0.5, 25)
    _, low, high = assess(p, np.isin(np.arange(25), [22, 24])).table.loc["slope"]
    assert low < 0 < 1 < high


def test_the_rows_needed_against_recorded_values_of_pmvalsampsize():
    # From pmvalsampsize 0.2.1, with prevalence=0.018, cstatistic=0.8, lpnormal=(-5, 2.5) and oeciwidth=1.
    plan = rows_needed(base_rate=0.018, auc=0.8, width={"observed_over_expected": 1, "auc": 0.1})
    assert plan.table["rows"].tolist() == pytest.approx([905, 4252], rel=0.002)
    p = expit(stats.norm.ppf((np.arange(2000) + 0.5) / 2000, -5, 2.5))
    counts = np.rint(np.r_[p, 1 - p] * 1e6)
    pilot = assess(np.r_[p, p], np.repeat([1, 0], 2000), counts=counts, doubts=())
    assert rows_needed(pilot, width={"slope": 0.2}).rows == pytest.approx(4544, rel=0.01)


def test_a_study_of_the_planned_size_has_the_planned_widths():
    p, y, _ = patients([200_000], between=0)
    pilot = assess(p, y, doubts=(), confidence=0.9)
    auc = pilot.table.loc["auc", "value"]
    for plan in (rows_needed(pilot), rows_needed(base_rate=y.mean(), auc=auc, confidence=0.9)):
        for name, (width, rows, _) in plan.table.iterrows():
            starts = np.arange(5) * int(rows)
            tables = [
                assess(p[k : k + int(rows)], y[k : k + int(rows)], doubts=(), confidence=0.9).table
                for k in starts
            ]
            assert np.mean([t.loc[name, "high"] - t.loc[name, "low"] for t in tables]) == pytest.approx(
                width, rel=0.1
            )


def test_a_figure_has_the_stated_size(found, tmp_path):
    for name in ("a.png", "a.tiff", "a.pdf", "a.svg"):
        save_figure(found, tmp_path / name, "forest", size=(177.8, 76.2), dpi=100)
    for name in ("a.png", "a.tiff"):
        with Image.open(tmp_path / name) as image:
            assert image.size == (700, 300) and round(image.info["dpi"][0]) == 100
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 504 216 ]" in pdf and b"/Type3" not in pdf
    assert 'width="504pt" height="216pt"' in (tmp_path / "a.svg").read_text(encoding="utf-8")


def test_the_curve_of_a_rare_event_zooms_and_counts_its_events():
    p, y, _ = patients([20_000], mean=-6.5, between=0)
    ax = plot_calibration_curve(
        assess(p, np.where(y, "fraud", "ok"), positive="fraud"), ax=Figure().subplots()
    )
    assert ax.get_xscale() == "log" and ax.get_xlim()[1] < 0.3 and "fraud" in ax.get_xlabel()
    assert 0.9 * y.sum() <= sum(int(text.get_text()) for text in ax.texts[:-1]) <= y.sum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda found: assess([0.2, 0.7], [0, 1], confidence=95), "confidence= must be a number from 0.5"),
        (lambda found: rows_needed(base_rate=0.1), "both base_rate= and auc="),
        (lambda found: rows_needed(found, auc=0.8), "either"),
        (lambda found: rows_needed(found, width={"ici": 0.1}), "Each name in width="),
        (lambda found: rows_needed(found, width=0.1), "names each figure"),
        (lambda found: rows_needed(found.by_segment["site"]["empty"]), "10 independent ones"),
        (lambda found: save_figure(found, "a.pdf", "forest", size=(85, 85)), "texts overlap"),
        (lambda found: save_figure(found, "a.pdf", "forest", size=(175, 40)), "texts overlap"),
        (lambda found: save_figure(found, "a.doc"), "The ending of a.doc"),
        (lambda found: save_figure(found, "a.pdf", size=(3.5, 3.5)), "in millimetres"),
    ],
)
def test_bad_arguments_are_refused(found, call, message):
    with pytest.raises(InputError, match=message):
        call(found)


def test_the_command_plans_and_saves_as_the_library_does(command, tmp_path):
    p, y, site = patients([300] * 3)
    pd.DataFrame({"a": p, "b": p**2, "label": y, "site": site}).to_csv(
        path := tmp_path / "a.csv", index=False
    )
    picture = tmp_path / "f.png"
    flags = (
        f"--scores a --by site --confidence 90% --width auc=0.02 --json --figure forest={picture} --dpi 50"
    )
    printed = json.loads(command("check", path, *flags.split(), "--size", "254x127").out)
    found = assess(p, y, segments={"site": site}, confidence=0.9)
    assert printed["rows_needed"]["rows"] == rows_needed(found, width={"auc": 0.02}).rows
    assert printed["pooled"]["site"]["auc"] == pytest.approx(found.pooled["site"].loc["auc"].to_dict())
    with Image.open(picture) as image:
        assert image.size == (500, 250)
    command("check", path, "--compare", "a,b", "--figure", f"calibration={tmp_path / 'both.svg'}")
    assert "<!-- b -->" in (tmp_path / "both.svg").read_text(encoding="utf-8")
    assert "--confidence must be" in command("check", path, "--confidence", "95", code=2).err
    assert "give only --by" in command("check", path, "--by", "site", "--group", "site", code=2).err


@pytest.mark.parametrize(
    "case", ["constant", "separated", "all events", "no events", "ratings", "classes", "labels", "weights"]
)
def test_awkward_sites_give_finite_figures_and_a_plot(case):
    p, y, site = patients([80] * 4, mean=-0.5)
    scores, labels, arguments = {
        "constant": (np.full(320, 0.4), y, {}),
        "separated": (p, np.where(site > 0, p > 0.4, y), {}),
        "all events": (p, y | (site == 0), {}),
        "no events": (p, y * (site == 0), {}),
        "ratings": (np.ceil(5 * p), y, {"input_kind": "ratings"}),
        "classes": (np.c_[1 - p, 0.7 * p, 0.3 * p], y * np.resize([1, 1, 2], 320), {}),
        "labels": (np.c_[p, 1 - p], np.c_[y, 1 - y], {"multi_label": True}),
        "weights": (p, y, {"base_rate": 0.05, "groups": np.arange(320) // 2}),
    }[case]
    found = assess(scores, labels, segments=site, doubts=(), **arguments)
    pooled = found.pooled["segment"]
    assert np.isfinite(pooled.to_numpy()).all() and "Pooled over segment" in str(found)
    assert (np.diff(pooled[["prediction_low", "low", "value", "high", "prediction_high"]]) >= 0).all()
    assert len(plot_forest(found, ax=Figure().subplots()).child_axes) == len(pooled)
