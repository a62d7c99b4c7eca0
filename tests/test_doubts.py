import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from smartcal.doubts import GUESSES, DoubtWarning, doubts_about_scores, find_doubts, warn_of_doubts
from smartcal.errors import InputError


def binary(n=600, spread=2.0, seed=0):
    rng = np.random.default_rng(seed)
    p = expit(rng.normal(size=n) * spread)
    return p, (rng.random(n) < p).astype(int)


def multiclass(n=900, k=4, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(n, k)) * 2
    return softmax(logits, axis=1), (logits + rng.gumbel(size=(n, k))).argmax(axis=1)


def open_kinds(*arguments, **options):
    return [doubt.kind for doubt in find_doubts(*arguments, **options) if not doubt.settled]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("make", [binary, multiclass])
def test_ordinary_scores_raise_no_doubt(make, seed):
    assert find_doubts(*make(seed=seed), guesses=GUESSES) == ()


def test_weak_models_are_seldom_doubted():
    assert sum(bool(open_kinds(*binary(300, 0.2, seed))) for seed in range(100)) <= 3


def test_a_trees_scores_are_legal_unless_another_column_could_be_meant():
    p, y = binary()
    assert find_doubts(p.round(), y) == ()
    assert open_kinds(p.round(), y, guesses=["score_column"]) == ["only 0 and 1"]


def test_tied_scores_are_not_copies():
    p, y = binary(5000)
    assert find_doubts(p.round(2), y) == ()


def test_a_perfect_small_sample_is_legal():
    y = np.arange(30) % 2
    assert find_doubts(np.abs(y - np.linspace(0.01, 0.2, 30)), y, guesses=GUESSES) == ()


def test_reversed_scores_name_the_flag_and_stay_a_note_once_it_is_given():
    p, y = binary()
    labels = np.array(["no", "yes"])[y]
    (doubt,) = find_doubts(1 - p, labels)
    assert (doubt.kind, doubt.flag, doubt.settled) == ("reversed", "--positive no", False)
    assert find_doubts(1 - p, labels, classes=["yes", "no"]) == ()
    (note,) = find_doubts(1 - p, labels, classes=["no", "yes"])
    assert note.settled
    with pytest.warns(DoubtWarning, match="AUC 0.1"):
        warn_of_doubts([note])
    assert json.loads(json.dumps(doubt.to_dict()))["message"] == str(doubt)


def test_names_do_not_vouch_for_reversed_columns_and_no_advice_swaps_them():
    p, y = binary()
    frame, labels = pd.DataFrame({"p_no": p, "p_yes": 1 - p}), np.array(["no", "yes"])[y]
    (doubt,) = find_doubts(frame, labels)
    assert (doubt.kind, doubt.stops, doubt.flag) == ("reversed", True, "--classes no,yes")
    assert open_kinds(frame, labels, classes=["no", "yes"]) == []


def test_another_class_order_is_found_and_its_remedy_works():
    proba, y = multiclass()
    (doubt,) = find_doubts(proba[:, [2, 0, 1, 3]], y)
    assert (doubt.kind, doubt.flag) == ("other class order", "--classes 2,0,1,3")
    assert find_doubts(proba[:, [2, 0, 1, 3]], y, classes=[2, 0, 1, 3]) == ()


def test_the_predicted_class_confidence_is_noticed():
    p, y = binary()
    assert open_kinds(np.maximum(p, 1 - p), y) == ["never under one half"]


def test_scores_sorted_by_rank_are_noticed():
    proba, y = multiclass()
    assert open_kinds(-np.sort(-proba), y) == ["falling in every row"]


def test_labels_of_other_rows_are_noticed():
    p, y = binary()
    assert open_kinds(p, np.roll(y, 1)) == ["no signal"]


def test_predictions_taken_for_labels_are_noticed():
    p, _ = binary()
    assert open_kinds(p, p > 0.5, guesses=["label_column"]) == ["labels equal the top class"]


def test_copies_are_noticed_until_groups_name_them():
    p, y = binary(150)
    case = np.tile(np.arange(150), 10)
    assert [doubt.kind for doubt in find_doubts(p[case], y[case])] == ["repeated rows"]
    assert find_doubts(p[case], y[case], groups=case) == ()
    jittered = np.clip(p[case] + np.random.default_rng(0).normal(0, 0.01, 1500), 0, 1)
    assert find_doubts(jittered, y[case], identifiers={"row": case})[0].flag == "--group row"


def test_a_rare_class_survives_the_sampling():
    rng = np.random.default_rng(0)
    p = expit(rng.normal(size=300_000) * 2 - 11)
    assert open_kinds(1 - p, rng.random(len(p)) < p, classes=[False, True], guesses=["class_order"])


def test_probabilities_are_not_taken_for_logits():
    proba, _ = multiclass()
    assert doubts_about_scores(proba, "logits")[0].kind == "probabilities as logits"
    assert doubts_about_scores(np.log(proba), "logits") == doubts_about_scores(proba, "probabilities") == ()


def test_an_unknown_guess_is_refused():
    with pytest.raises(InputError, match="class_order"):
        find_doubts(*binary(), guesses=["order"])
