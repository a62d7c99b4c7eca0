"""Rating grades and the Jeffreys test."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from smartcal import InputError, assess, compare

SCALE = {"A": 0.005, "B": 0.02, "C": 0.1, "D": 1}
TABLE = pd.DataFrame(
    {"grade": ["A", "B", "C"], "pd": [0.01, 0.05, 0.2], "n": [500, 200, 50], "k": [0, 17, 12]}
)


def loans(n, seed=0):
    rng = np.random.default_rng(seed)
    p = expit(rng.normal(-4, 1.3, n))
    return p, rng.random(n) < p


def table_as_rows():
    rows = TABLE.loc[TABLE.index.repeat(TABLE["n"])]
    return rows["pd"], rows.groupby("grade").cumcount() < rows["k"], rows["grade"]


def test_against_recorded_values_of_probcal():
    p, y, grade = table_as_rows()
    found = assess(p, y, grades=grade, confidence=0.9).grades.drop("(all)")
    # From probcal 0.4.0's jeffreys_grade_test, whose intervals are at 90%.
    assert found["p_value"].tolist() == pytest.approx([0.99848095, 0.017077095, 0.23429829], rel=1e-6)
    assert found["high"].tolist() == pytest.approx([0.0038321764, 0.12187554, 0.34875063], rel=1e-6)
    assert found["too_low"].tolist() == [False, True, False]


def test_the_findings_name_the_grades_that_fail():
    p, y, grade = table_as_rows()
    assert "too low in 1 of 3 grades: “B”." in assess(p, y, grades=grade).findings[-1]
    misread = assess(1 - p, y, grades=grade)
    assert misread.verdict == "check the input" and "  passes" not in str(misread)


def test_a_scale_counts_exactly_also_where_the_check_pools_rows():
    p, y = loans(30_000)
    p[:50] = np.float32(0.1)
    found = assess(np.column_stack([1 - p, p]), y, grades=SCALE).grades
    by_hand = pd.DataFrame({"p": p, "y": y}).groupby(pd.cut(p.round(8), [0, *SCALE.values()]))
    n, k = by_hand.size().to_numpy(), by_hand["y"].sum().to_numpy()
    assert found.index.tolist() == [*SCALE, "(all)"] and found["rows"].tolist() == [*n, 30_000]
    assert found["p_value"][:-1].tolist() == pytest.approx(
        stats.beta.cdf(by_hand["p"].mean(), k + 0.5, n - k + 0.5)
    )


def test_downsampled_rows_give_nearly_the_test_of_all_rows():
    p, y = loans(60_000)
    kept = y | (np.random.default_rng(1).random(len(y)) < 0.1)
    whole = assess(p, y, grades=SCALE).grades
    thinned = assess(p[kept], y[kept], grades=SCALE, base_rate=y.mean()).grades
    assert thinned["observed"].tolist() == pytest.approx(whole["observed"].tolist(), rel=0.1)
    widths = (thinned["high"] - thinned["low"]) / (whole["high"] - whole["low"])
    assert widths[:2].between(0.95, 1.1).all() and widths["D"] > 1.3


def test_weights_that_are_equal_within_each_grade_change_no_test():
    rows = {"counts": [1974, 26, 4000, 1000], "grades": [0.05, 1.0]}
    found = assess([0.01, 0.01, 0.2, 0.2], [0, 1, 0, 1], sample_weight=[20, 20, 1, 1], **rows).grades
    expected = stats.beta.cdf([0.01, 0.2], [26.5, 1000.5], [1974.5, 4000.5])
    assert found["p_value"][:2].tolist() == pytest.approx(expected.tolist())


def test_copies_within_a_group_add_no_evidence():
    p, y, grade = table_as_rows()
    copied = assess(
        *(np.repeat(each, 3) for each in (p, y)), grades=np.repeat(grade, 3), groups=np.repeat(range(750), 3)
    )
    assert copied.grades["p_value"].tolist() == pytest.approx(
        assess(p, y, grades=grade).grades["p_value"].tolist()
    )


def test_empty_grades_stay_and_small_ones_are_shown_with_a_neighbour():
    p, y = np.repeat([0.01, 0.05, 0.3], [100, 100, 3]), np.arange(203) % 20 == 0
    found = assess(p, y, grades=SCALE)
    assert found.grades["rows"].tolist() == [0, 100, 100, 3, 203]
    shown = json.loads(json.dumps(found.to_dict(), allow_nan=False))["grades"]
    assert [(row["grade"], row["rows"]) for row in shown] == [
        ("A", 0),
        ("B", 100),
        ("C + D", 103),
        ("(all)", 203),
    ]
    text = str(assess(p, y, grades=np.repeat(["z", "y", "secret"], [100, 100, 3])))
    assert "y + 1 small grade" in text and "secret" not in text


def test_each_compared_model_has_its_grades_and_names_stay_text():
    p, y = loans(3000)
    found = compare(
        {"<script>a": p, "half": p / 2}, y, grades={"<script>b": 0.02}, segments=["<script>c"] * 3000
    )
    assert found.assessments["half"].grades["too_low"].all()
    for page in (found._repr_html_(), found.assessments["half"]._repr_html_()):
        assert "<script" not in page and "&lt;script&gt;b" in page and "over 2%" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grades": [0.1, 0.05]}, "in rising order"),
        ({"grades": [1, 5, 20]}, "from 0 to 1"),
        ({"grades": {"A": 5}}, "highest probability of 'A'"),
        ({"grades": {"A": 0.1, "B": 0.1}}, "of its own"),
        ({"grades": []}, "1 to 100 grades"),
        ({"grades": np.arange(300)}, "300 different values"),
        ({"grades": [0.1], "input_kind": "ratings"}, "ratings have none"),
    ],
)
def test_bad_grades_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        assess(*loans(300), **arguments)


@pytest.mark.parametrize("flags", ["grade", "Grade", "grade --by grade", "A=1%,B=5%,C=1", "0.01,0.05"])
def test_the_command_reads_a_table_of_grades(command, tmp_path, flags):
    TABLE.to_csv(tmp_path / "grades.csv", index=False)
    ran = command("check", tmp_path / "grades.csv", *f"--count n --events k --json --grades {flags}".split())
    found, (p, y, grade) = json.loads(ran.out), table_as_rows()
    expected = assess(p, y, grades=grade).grades["p_value"].tolist()
    assert [row["p_value"] for row in found["grades"]] == pytest.approx(expected)
    assert bool(found["segments"]) == ("--by" in flags)


def test_the_command_names_its_own_flag_for_a_missing_column(command, tmp_path):
    TABLE.to_csv(path := tmp_path / "grades.csv", index=False)
    ran = command("check", path, "--count", "n", "--events", "k", "--grades", "rank", code=2)
    assert "no column 'rank'. Give --grades one of" in ran.err
