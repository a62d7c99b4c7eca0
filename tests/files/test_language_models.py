"""Every kind of score, and language models' logs, give the right probabilities now and later."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import smartcal
from smartcal import InputError, SmartCalWarning
from smartcal.files import FileOptions, _drawing, _limits, apply_to_file, read_compared_rows, read_rows
from tests.support.manual import run_page

N = 120
RNG = np.random.default_rng(0)
P = expit(RNG.normal(0.3, 1.8, N)).clip(0.01, 0.99)
Y = (RNG.random(N) < P).astype(int)
WORDS = np.array(["No", "Yes"])[Y]
PROBA = RNG.dirichlet([0.7] * 4, N).clip(1e-6)
PROBA /= PROBA.sum(axis=1, keepdims=True)
CODES = np.array([RNG.choice(4, p=row) for row in PROBA])
LETTERS = np.array(list("ABCD"))
STARS = np.clip(np.round(3 + logit(P) / 2 + RNG.normal(0, 0.7, N)), 1, 5).astype(int)


@pytest.fixture
def save(tmp_path):
    def save(columns, name="a.jsonl"):
        frame, path = pd.DataFrame(columns), tmp_path / name
        if path.suffix == ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
        else:
            frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
        return path

    return save


def read(path, **options):
    return read_rows(path, FileOptions(**options))


def proba(path, **options):
    return read(path, **options).gated()[0].scores.proba


def fit(path, **options):
    rows = read(path, **options)
    estimator = smartcal.make_calibrator("temperature", **rows.reading)
    return estimator.fit_sample(*rows.gated(estimator), rows.findings), rows


def applied(fitted, path, **options):
    apply_to_file(fitted, path, out := io.BytesIO(), FileOptions(**options))
    return pd.read_csv(io.BytesIO(out.getvalue())).filter(like="calibrated_p_").to_numpy()


def top(p):
    """Three spellings share the chance of yes, and a stray has a tenth."""
    masses = {"Yes": 0.6 * p, " yes": 0.2 * p, "YES": 0.1 * p, "No": 0.9 * (1 - p), "Maybe": 0.005}
    return sorted(((token, float(np.log(mass))) for token, mass in masses.items()), key=lambda pair: -pair[1])


def records(pairs, log="logprob"):
    return [{"token": token, log: value} for token, value in pairs]


def step(pairs):
    return {**records(pairs)[0], "bytes": [89], "top_logprobs": records(pairs)}


def chat(*steps):
    choice = {
        "index": 0,
        "message": {"content": "..."},
        "logprobs": {"content": [*map(step, steps)], "refusal": None},
    }
    return {"id": "chatcmpl-1", "model": "m", "choices": [choice], "usage": {"total_tokens": 9}}


def gemini(pairs):
    result = {
        "topCandidates": [{"candidates": records(each, "logProbability")} for each in (pairs, END)],
        "chosenCandidates": records([pairs[0], END[0]], "logProbability"),
    }
    return [{"avgLogprobs": -0.2, "logprobsResult": result}]


END, STAR = [(".", -0.01), ("\n", -5.0)], [("**", -0.1), ("Yes", -3.0), ("No", -4.0)]
IN_PASSING = [(" no", -0.1), (" little", -3.0)]
SHAPES = {
    "a list": lambda pairs: {"top_logprobs": records(pairs)},
    "a list under any name": lambda pairs: {"alternatives": records(pairs)},
    "two lists": lambda pairs: {"tokens": [t for t, _ in pairs], "logprobs": [log for _, log in pairs]},
    "ranked columns": lambda pairs: {
        f"{name}_{k}": cell
        for k, pair in enumerate(pairs)
        for name, cell in zip(("token", "logprob"), pair, strict=True)
    },
    "a dict": lambda pairs: {"logprobs": dict(pairs)},
    "a chat completion": lambda pairs: chat(pairs, END),
    "an answer after other words": lambda pairs: chat(STAR, pairs, END, IN_PASSING, [(" doubt", -0.1)]),
    "a batch's output": lambda pairs: {"response": {"status_code": 200, "body": chat(pairs)}, "error": None},
    "a text completion": lambda pairs: {
        "choices": [
            {"logprobs": {"token_logprobs": [pairs[0][1], -0.01], "top_logprobs": [dict(pairs), dict(END)]}}
        ]
    },
    "the Responses API": lambda pairs: {
        "output": [{"type": "reasoning"}, {"content": [{"text": "...", "logprobs": [step(pairs)]}]}]
    },
    "Gemini": lambda pairs: {"candidates": gemini(pairs)},
    "Ollama": lambda pairs: {"response": "...", "logprobs": [step(pairs), step(END)]},
    "llama.cpp": lambda pairs: {"completion_probabilities": [{"id": 7, **step(pairs)}]},
}


def log_of(shape, labels=WORDS):
    return [{"label": label, **SHAPES[shape](top(p))} for label, p in zip(labels.tolist(), P, strict=True)]


@pytest.mark.parametrize("shape", SHAPES)
def test_top_tokens_give_each_class_the_mass_of_its_spellings(save, shape):
    fitted, rows = fit(path := save(log_of(shape)))
    assert (rows.classes, rows.input_kind, rows.doubts) == (["No", "Yes"], "log_probabilities", ())
    np.testing.assert_allclose(proba(path)[:, 1], P)
    expected = fitted.predict_proba(np.log([[0.3, 0.7]]))
    for later in (shape, "a chat completion"):
        np.testing.assert_allclose(applied(fitted, save([SHAPES[later](top(0.7))], "b.jsonl")), expected)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("shape", ["a dict", "ranked columns", "a batch's output"])
def test_top_tokens_in_other_formats(save, shape, name):
    np.testing.assert_allclose(proba(save(log_of(shape), name))[:, 1], P)


@pytest.mark.parametrize("labels", [Y, Y.astype(bool), np.char.lower(WORDS)])
def test_yes_and_no_meet_labels_that_are_spelt_otherwise(save, labels):
    np.testing.assert_allclose(proba(save(log_of("a list", labels)))[:, 1], P)


@pytest.mark.parametrize(
    ("tokens", "labels"),
    [
        ([" A", "(B", "▁C", "d"], LETTERS),
        (LETTERS.tolist(), np.arange(4)),
        ([" Con", "ent", " neutral", "Un"], np.array(["contradiction", "entailment", "neutral", "unsure"])),
    ],
)
def test_a_token_is_a_class_or_its_beginning(save, tokens, labels):
    listed = [records(zip(tokens, np.log(row).tolist(), strict=True)) for row in PROBA]
    np.testing.assert_allclose(proba(save({"label": labels[CODES], "top_logprobs": listed})), PROBA)


@pytest.mark.parametrize(
    ("pairs", "yes"),
    [
        ([("Yes", np.log(0.9)), ("Sure", np.log(0.001))], 0.9 / 0.901),
        ([("No", np.log(0.8))], 0.2),
        ([("No", np.log(0.8)), ("Yes", -9999.0)], 0.2),
        ([("Sorry", np.log(0.9)), ("I", np.log(0.05))], 0.5),
    ],
)
def test_a_class_outside_the_top_tokens_gets_no_more_than_is_left(save, pairs, yes):
    log = [*log_of("a chat completion"), {"label": "Yes", **chat(pairs)}]
    assert proba(save(log))[-1, 1] == pytest.approx(yes)


def test_a_failed_request_is_named_or_left_out(save):
    log = log_of("a batch's output")
    log[0] |= {"response": None, "error": {"code": "timeout"}}
    with pytest.raises(InputError, match="line 1: no value"):
        read(path := save(log))
    with pytest.warns(SmartCalWarning, match="Left out"):
        np.testing.assert_allclose(proba(path, skip_incomplete=True)[:, 1], P[1:])


def test_tokens_that_are_not_the_classes_stop_a_fit_and_a_later_file(save):
    answers = [chat([(f"w{k}", np.log(p) / 2)], [("s", np.log(p) / 2)]) for k, p in enumerate(P)]
    path = save({"label": Y, "response": answers}, "b.jsonl")
    with pytest.raises(InputError, match=r"do not cover the classes.*--scores response\.answer_logprob"):
        read(path)
    np.testing.assert_allclose(proba(path, scores=["response.answer_logprob"])[:, 1], P)
    for shape in ("a list", "a batch's output"):
        with pytest.raises(InputError, match="do not cover the classes"):
            applied(fit(save(log_of(shape)))[0], path)


def samples(targets, texts=LETTERS, chances=PROBA, codes=CODES):
    """As lm-evaluation-harness writes them."""
    return [
        {
            "doc_id": k,
            "doc": {"question": "?", "choices": list("wxyz")},
            "target": str(target),
            "arguments": {f"gen_args_{i}": {"arg_0": "?", "arg_1": f" {texts[i]}"} for i in range(len(row))},
            "resps": [[[str(np.log(p) - 9), "False"]] for p in row],
            "filtered_resps": [[str(np.log(p) - 9), "False"] for p in row],
            "acc": float(np.argmax(row) == code),
        }
        for k, (target, row, code) in enumerate(zip(targets, chances, codes, strict=True))
    ]


@pytest.mark.parametrize(
    ("targets", "texts"),
    [(CODES, LETTERS), (LETTERS[CODES], LETTERS), (CODES, [3, 2, 1, 0]), (3 - CODES, [3, 2, 1, 0])],
)
def test_a_harness_target_is_a_position_or_an_options_text(save, targets, texts):
    fitted, rows = fit(path := save(samples(targets, texts)))
    assert rows.y.tolist() == CODES.tolist()
    np.testing.assert_allclose(proba(path), PROBA)
    np.testing.assert_allclose(applied(fitted, path), fitted.predict_proba(np.log(PROBA)))


def test_harness_options_that_differ_in_their_prompts(save):
    log = samples(["the end"] * N, ["the end"] * 2, np.column_stack([1 - P, P]), Y)
    assert read(save(log)).y.tolist() == Y.tolist()


def test_harness_questions_with_more_or_fewer_options(save):
    log, wider = samples(CODES) * 2, samples([4], "ABCDE", [[0.1, 0.1, 0.1, 0.1, 0.6]], [4])
    found = proba(save(log + wider))
    np.testing.assert_allclose(found[[0, -1]], [[*PROBA[0], 0], [0.1, 0.1, 0.1, 0.1, 0.6]], atol=1e-12)
    with pytest.raises(InputError, match="line 241: more options"):
        applied(fit(save(log[:N], "b.jsonl"))[0], save(log + wider))


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("logprob", np.log(P), {}),
        ("x", np.log(P), {"kind": "log-probabilities"}),
        ("chance (%)", 100 * P, {}),
        ("confidence", 100 * P, {"kind": "percentages"}),
        ("confidence", [f"{100 * p}%" for p in P], {"kind": "percentages", "scores": ["confidence"]}),
    ],
)
def test_a_lone_score_of_another_kind(save, name, values, options):
    fitted, _ = fit(path := save({"id": range(N), "label": Y, name: values}, "a.csv"), **options)
    np.testing.assert_allclose(proba(path, **options)[:, 1], P)
    expected = smartcal.make_calibrator("temperature").fit(P, Y).predict_proba(P)
    np.testing.assert_allclose(applied(fitted, path), expected, atol=1e-6)


def test_ratings_are_found_and_applied(save):
    fitted, rows = fit(
        path := save({"id": range(N), "label": Y, "stars": STARS, "age": CODES}, "a.csv"), kind="ratings"
    )
    assert rows.columns == ("stars",)
    np.testing.assert_allclose(applied(fitted, path), fitted.predict_proba(STARS))


@pytest.mark.parametrize("labels", [["Home Win", "Draw", "Away Win"], ["H", "D", "A"]])
def test_percentages_named_after_a_part_of_each_label(save, labels):
    three = np.column_stack([PROBA[:, :2], PROBA[:, 2:].sum(axis=1)])
    columns = dict(zip(["home%", "draw%", "away%"], 100 * three.T, strict=True))
    rows = read(save({"label": np.array(labels)[CODES.clip(0, 2)], "odds": 1 / P, **columns}, "a.csv"))
    assert rows.classes == labels
    np.testing.assert_allclose(rows.gated()[0].scores.proba, three)


@pytest.mark.parametrize(
    ("change", "options"),
    [(lambda p: 0.6 * p, {"normalise": True}), (np.log, {"kind": "log-probabilities"})],
)
def test_an_empty_option_has_next_to_no_mass(save, change, options):
    listed = np.where(PROBA > 0.05, PROBA, np.nan)
    path = save({"label": CODES, **dict(zip("abcd", change(listed).T, strict=True))}, "a.csv")
    expected = np.nan_to_num(listed / np.nansum(listed, axis=1, keepdims=True))
    np.testing.assert_allclose(proba(path, skip_incomplete=True, **options), expected, atol=1e-3)
    assert (applied(fit(path, **options)[0], path).argmax(axis=1) == PROBA.argmax(axis=1)).all()


@pytest.mark.parametrize(
    ("answer", "key"), [("answer", "key"), ("model_answer", "answer"), ("answer", "gold")]
)
@pytest.mark.parametrize(("scale", "options"), [(1, {}), (100, {"kind": "percentages"})])
def test_an_answer_beside_its_key_is_right_where_they_agree(save, answer, key, scale, options):
    said, sure = PROBA.argmax(axis=1), scale * PROBA.max(axis=1)
    path = save({answer: np.char.lower(LETTERS)[said], key: LETTERS[CODES], "confidence": sure}, "a.csv")
    fitted, rows = fit(path, **options)
    sample, schema = rows.gated()
    assert sample.y.tolist() == (said == CODES).tolist()
    np.testing.assert_allclose(sample.scores.proba[:, 1], sure / scale)
    assert read_rows(path, FileOptions(), schema, unlabelled=True).y.tolist() == LETTERS[CODES].tolist()
    assert applied(fitted, path).shape == (N, 2)


def test_logits_that_are_never_above_zero_are_doubted(save):
    (doubt,) = read(save({"label": Y, "x": np.log(P)}, "a.csv"), logits=True).doubts
    assert doubt.stops and doubt.flag == "--kind log-probabilities"
    with pytest.raises(InputError, match="Leave out --logits"):
        read(save({"label": Y, "logprob": np.log(P)}, "a.csv"), logits=True)
    rare = np.minimum(RNG.normal(-3, 1.2, 500), -0.3)
    (note,) = smartcal.doubts.find_doubts(rare, RNG.random(500) < expit(rare), input_kind="logits")
    assert note.settled


def test_many_labels_of_log_probabilities_given_as_logits_are_doubted():
    chances = np.c_[P, 1 - P]
    marks, reading = np.c_[Y, 1 - Y], {"input_kind": "logits", "multi_label": True}
    (doubt,) = smartcal.doubts.find_doubts(np.log(chances), marks, **reading)
    assert doubt.stops and doubt.flag == "--kind log-probabilities"
    assert smartcal.doubts.find_doubts(logit(chances), marks, **reading) == ()


@pytest.mark.parametrize("cue", [["\n", "Answer", ":"], [" The", " verdict", " is "], ['"', "answer", '":']])
def test_after_reasoning_aloud_the_announced_answer_counts(save, cue):
    aloud = [[("There", -0.1)], [(" no", -0.1), (" yes", -7.0)], [(" doubt", -0.1)]]
    steps = [*aloud, *([(token, -0.01)] for token in cue)]
    answers = [{"logprobs": {"content": [*map(step, steps), step(top(p))]}} for p in P]
    np.testing.assert_allclose(proba(save({"label": WORDS, "response": answers}))[:, 1], P)


def aloud(text, classes):
    """Bars part the tokens. Each has a class as its rival, which is likelier in the one marked @."""
    steps = []
    for token in text.split("|"):
        rival, token = (0.3, token[1:]) if token.startswith("@") else (0.01, token)
        other = next(name for name in classes if name.lower() != token.strip().lower())
        steps.append(step([(token, np.log(1 - rival)), (other, np.log(rival))]))
    return {"logprobs": {"content": steps}}


def with_one_long_answer(save, text, classes):
    labels = np.resize(classes := classes.split(), N)
    answers = [*(aloud(f"@{label}", classes) for label in [labels[1], *labels[1:-1]]), aloud(text, classes)]
    return save({"label": labels, "response": answers})


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("@Yes|,| there| is| no| doubt|.", "No Yes"),
        ("There| is| no| error|.|\n|@Yes|</s>", "No Yes"),
        ("No|thing| is| wrong|.| So|,|@ yes|.", "No Yes"),
        ("<think>|No|,| wait|.|</think>|@Yes|,| it| is", "No Yes"),
        ("A| careful| look| shows| the| answer| is|@ C|.", "A B C"),
        ("Answer|:| A|.| No|,| wait|.| Answer|:|@ C", "A B C"),
        ("Score|:| 2|.| No|,| wait|.|\n|Final| score|:|@ 4", "1 2 3 4 5"),
        ("It| is| not| A| so| the| answer| is|@ C|.", "A B C"),
        ("The| reference| answer| is| B|.| My| answer| is|@ C|.", "A B C"),
        ("@Correct|:| no| step| is| missing|.", "Correct Wrong"),
        ("Score|:|@ -1", "-1 0 1"),
        ("@B|)| A| city| in| France", "A B C"),
        ("1|.| Clear|.| 2|.| Short|.| Rating|:| |@4|/|5", "1 2 3 4 5"),
        ('{"|why|":"|no| flaw|","|verdict|":"|@Yes|","|sure|":|9|}', "No Yes"),
    ],
)
def test_a_class_in_passing_is_not_the_verdict(save, text, classes):
    assert proba(with_one_long_answer(save, text, classes))[-1].max() == pytest.approx(0.7, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("A| careful| look| shows| that| C| fits| best|.", "A B C"),
        ("A|)| is| wrong|,| so| B| fits|.", "A B C"),
        ("It| cannot| be| A|.", "A B C"),
        ("The| answer| is| a| good| one|.", "A B C"),
        ("No| doubt| it| is| right|.", "No Yes"),
        ("No|,| wait|.| I| would| say| yes|.", "No Yes"),
        ("Yes|.| The| reference| answer| is| no|.", "No Yes"),
        ("I| cannot| judge| this|.", "No Yes"),
        ("1|.| It| is| clear|.| I| give| it| 4| stars|.", "1 2 3 4 5"),
        ("Correct|:| No", "Correct Wrong"),
        ('{"|safe|":| false|}', "safe unsafe"),
        ("Safe|?| No|.", "safe unsafe"),
        ("Score|:| -|1", "-1 0 1"),
        ("-|1", "-1 0 1"),
        ("I| don't| think| the| answer| is| B|.", "A B C"),
        ("The| reference| answer| is| B|.", "A B C"),
        ("If| the| answer| is| yes|,| it| would| show|.", "No Yes"),
        ("<think>|The| answer| is| yes|.| But", "No Yes"),
        ("Answer|:| A|,| B", "A B C"),
        ("Score|:| 3| -| 4", "1 2 3 4 5"),
        ("Rating|:| 4|\n|Confidence| score|:| 5", "1 2 3 4 5"),
        ("1|0", "1 2 3 4 5 6 7 8 9 10"),
    ],
)
def test_an_answer_without_a_clear_verdict_stops_the_reading(save, text, classes):
    with pytest.raises(InputError, match=f"line {N}: it is unclear which token.*Answer: Yes"):
        read(path := with_one_long_answer(save, text, classes))
    with pytest.warns(SmartCalWarning, match=f"line {N}.*Left out"):
        fitted, rows = fit(path, skip_incomplete=True, label="label")
    assert len(rows.y) == N - 1
    with pytest.raises(InputError, match="unclear which token"):
        applied(fitted, path)
    assert len(read_rows(path, FileOptions(skip_incomplete=True), unlabelled=True).y) == N


@pytest.mark.parametrize(
    ("fitted_on", "later"),
    [(STARS, 2 * STARS), (STARS, [9]), (STARS, P), (2 * STARS, STARS), (100 * P, 2 * STARS), (P, 100 * P)],
)
def test_later_ratings_on_another_scale_stop(save, tmp_path, fitted_on, later):
    fit(save({"label": Y, "stars": fitted_on}, "a.csv"), kind="ratings")[0].save(tmp_path / "c.json")
    stack = smartcal.StackedSmartCal(input_kind={"stars": "ratings"}).fit({"p": P, "stars": fitted_on}, Y)
    for use in (
        lambda: smartcal.load(tmp_path / "c.json").predict_proba(later),
        lambda: applied(smartcal.load(tmp_path / "c.json"), save({"stars": later}, "b.csv")),
        lambda: stack.predict_proba({"p": P[: len(later)], "stars": later}),
    ):
        with pytest.raises(smartcal.DoubtError, match="another scale"):
            use()


@pytest.mark.parametrize(
    ("fitted_on", "later"),
    [
        (STARS.clip(2, 4), STARS),
        (2 * STARS, np.full(N, 5)),
        (logit(P), logit(P) + 2),
        (np.exp(logit(P)), [1e4]),
    ],
    ids=["unseen points", "one value", "drift", "a long tail"],
)
def test_later_ratings_on_the_same_scale_pass(fitted_on, later):
    fitted = smartcal.make_calibrator("platt", input_kind="ratings").fit(fitted_on, Y)
    assert len(fitted.predict_proba(later)) == len(later)


@pytest.mark.parametrize("combine", [[], ["confidence,other"]])
def test_an_answer_in_brackets_or_with_a_full_stop_agrees_with_its_key(save, combine):
    said = LETTERS[np.where(Y, CODES, CODES - 1)]
    dressed = [("{}", "{}.", "({})", "**{}**")[k % 4].format(answer) for k, answer in enumerate(said)]
    other = {"other": P**2} if combine else {}
    path = save({"key": LETTERS[CODES], "answer": dressed, "confidence": P, **other}, "a.csv")
    sample, schema = read(path, combine=combine).gated()
    np.testing.assert_array_equal(schema.classes[sample.y] == "right", Y)
    assert schema.positive_for("this") == schema.classes.tolist().index("right")
    if combine:
        np.testing.assert_array_equal(read_rows(path, FileOptions(), schema).y == "right", Y)


def test_a_judges_words_are_combined_now_and_later(save):
    verdict = np.where(np.arange(N) % 4, WORDS, "No")
    rows = read(save({"label": WORDS, "p": P, "verdict": verdict}, "a.csv"), combine=["p,verdict"])
    np.testing.assert_array_equal(np.asarray(rows.scores)[:, 1], verdict == "Yes")
    stack = smartcal.StackedSmartCal(**rows.reading)
    stack.fit_sample(*rows.gated(stack), rows.findings)
    later = save({"verdict": ["yes", "YES", "unsure"], "p": [0.5] * 3}, "b.csv")
    expected = stack.predict_proba({"p": [0.5] * 3, "verdict": [1, 1, None]})
    np.testing.assert_allclose(applied(stack, later), expected)


def test_option_probabilities_given_as_logits_are_doubted(save):
    path = save({"label": CODES, **dict(zip("abcd", 0.8 * PROBA.T, strict=True))}, "a.csv")
    assert "--normalise" in read(path, scores=["a,b,c,d"], logits=True).doubts[0].flag


JUDGES = {"label": Y, "judge_a": P, "judge_b": P**2, "judge_c": P**0.5}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scores": ["judge_*"]},
        {"scores": ["judge_*"], "normalise": True},
        {"scores": ["judge_a,judge_b"], "logits": True},
    ],
)
def test_judges_are_pointed_to_combining(save, options):
    with pytest.raises(InputError, match="--combine"):
        read(save(JUDGES, "a.csv"), **options)


def test_compared_scores_have_a_kind_each(save):
    path = save({"label": Y, "a": P, "b": 100 * P}, "a.csv")
    found = read_compared_rows(path, FileOptions(), ["a", "b=percentages"])
    np.testing.assert_allclose(found["b"].gated()[0].scores.proba[:, 1], P)


@pytest.mark.parametrize("labelled", [0, 1, 30])
@pytest.mark.parametrize("shape", ["a batch's output", "score", "combined"])
def test_rows_without_labels_keep_their_places(save, shape, labelled):
    labels = np.array([*WORDS[:labelled], *[None] * (N - labelled)])
    log = pd.DataFrame(log_of("a batch's output", labels)).assign(label=pd.Series(labels, dtype=object))
    log = {"score": log[["label"]].assign(p=P), "combined": log.assign(stars=STARS)}.get(shape, log)
    options = FileOptions(
        combine=["response,stars=ratings"] * (shape == "combined"),
        classes="No,Yes" if labelled == 1 else None,
    )
    rows = read_rows(save(log if labelled else log.drop(columns="label")), options, unlabelled=True)
    assert rows.positions.tolist() == list(range(1, N + 1))
    assert rows.y.tolist() == labels.tolist() if labelled else rows.y is None
    assert rows.classes == ([0, 1] if (shape, labelled) == ("score", 0) else ["No", "Yes"])
    assert rows.input_kind == {
        "score": "probabilities",
        "combined": {"response": "log_probabilities", "stars": "ratings"},
    }.get(shape, "log_probabilities")


def test_scores_of_mixed_kinds_are_combined_and_read_again(save):
    stars = pd.Series([None, *STARS[1:].tolist()], dtype=object)
    log = pd.DataFrame(log_of("a batch's output")).assign(stars=stars, p_Yes=P, p_No=1 - P)
    rows = read(path := save(log), combine=["response,stars=ratings,p_*"])
    sample, schema = rows.gated()
    assert list(schema.scores) == ["response", "stars", "p_*"] and rows.classes == ["No", "Yes"]
    assert sample.scores.present.sum(axis=0).tolist() == [N, N - 1, N]
    again = read_rows(path, FileOptions(), schema)
    later = schema.read_scores(again.arguments["scores"])
    for scores in (sample.scores, later):
        np.testing.assert_allclose([scores.members[k].proba[:, 1] for k in (0, 2)], [P, P])
    assert again.digest == rows.digest


def test_a_pattern_combines_each_column_that_it_matches(save):
    assert list(read(save(JUDGES, "a.csv"), combine=["judge_*"]).input_kind) == list(JUDGES)[1:]
    for listed in ("judge_a", "judge_a,judge_a"):
        with pytest.raises(InputError, match="two or more"):
            read(save(JUDGES, "a.csv"), combine=[listed])


@pytest.mark.parametrize("options", [{}, {"combine": ["response,stars=ratings"]}])
def test_a_log_that_is_too_large_to_hold_is_read_in_the_same_way(save, monkeypatch, options):
    path = save(pd.DataFrame(log_of("a batch's output")).assign(stars=STARS))
    whole = read(path, **options)
    for module, name in ((_limits, "HELD_ROWS"), (_limits, "_BATCH_ROWS"), (_drawing, "_DRAWN_ROWS")):
        monkeypatch.setattr(module, name, 60)
    rows = read_rows(path, FileOptions(**options), large="sample")
    assert len(rows.y) < N and rows.y.tolist() == whole.y[rows.positions - 1].tolist()
    np.testing.assert_allclose(rows.scores, np.asarray(whole.scores)[rows.positions - 1])
    assert read(path, **options).gated()[1].classes.tolist() == ["No", "Yes"]


@pytest.mark.slow
def test_the_manual_takes_a_log_to_a_rule_that_abstains(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("docs/language-models.md", command)
    rows = pd.read_json("decided.jsonl", lines=True)
    answered = rows[rows["calibrated_accepted"]]
    assert 0.2 < len(answered) / len(rows) < 1
    assert (answered["calibrated_decision"] != answered["label"]).mean() < 0.15
