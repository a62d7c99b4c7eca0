import os

import numpy as np
import pandas as pd
import pytest

from smartcal import InputError, SmartCalWarning
from smartcal_workers.sources import Source, find_sources, load_dataset, read_manifest
from tests.support.datasets import mixed_table, write_images, write_predictions, write_texts
from tests.support.manual import run_page


def test_a_table_has_one_hash_in_every_format_and_another_once_changed(tmp_path):
    frame = mixed_table()
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "b.CSV", sep=";", decimal=",", encoding="utf-8-sig")
    frame.astype({"size": "float32", "target": str}).to_parquet(tmp_path / "c.parquet")
    frame.astype({"target": float}).to_json(tmp_path / "d.jsonl", orient="records", lines=True)
    (tmp_path / "notes.txt").write_text("not a table")
    datasets = [load_dataset(source) for source in find_sources([tmp_path])]
    assert [dataset.name for dataset in datasets] == ["a", "b", "c", "d"]
    assert len({dataset.content_hash for dataset in datasets}) == 1
    assert (datasets[0].classes, datasets[0].categorical) == (("0", "1", "2"), (1,))
    np.testing.assert_array_equal(np.isnan(datasets[0].inputs), frame.drop(columns="target").isna())

    frame.loc[7, "count"] += 1
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert load_dataset(tmp_path / "a.csv").content_hash != datasets[0].content_hash


def test_a_folder_may_hold_odd_names_and_excels_lock_files(tmp_path):
    for name in ("~$open.xlsx", "~draft.csv", os.fsdecode(b"caf\xe9.csv")):
        (tmp_path / name).write_text(mixed_table().to_csv(index=False))
    assert [load_dataset(source).name for source in find_sources([tmp_path])] == [r"caf\xe9", "~draft"]


def test_the_row_cap_keeps_class_shares_and_repeats(tmp_path):
    labels = np.repeat(["a", "b", "c"], [700, 280, 20])
    pd.DataFrame({"x": np.arange(1000), "target": labels}).to_csv(tmp_path / "t.csv", index=False)
    first, again = (load_dataset(tmp_path / "t.csv", max_rows=100) for _ in range(2))
    assert np.bincount(first.y).tolist() == [70, 28, 2]
    assert first.content_hash == again.content_hash
    assert [first.classes[code] for code in first.y] == labels[first.inputs[:, 0].astype(int)].tolist()


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_manifest_gives_roles_families_and_paths_relative_to_itself(tmp_path, delimiter):
    rows = "Name,File,role,family\nfirst,in/a.csv,knowledge,f\n,,,\n,b.csv.gz,benchmark,\n,sklearn:iris,,\n"
    (tmp_path / "m.csv").write_text(rows.replace(",", delimiter), encoding="utf-8-sig")
    first, iris = read_manifest(tmp_path / "m.csv", role="knowledge")
    assert (first.name, first.family, first.location) == ("first", "f", str(tmp_path / "in" / "a.csv"))
    assert load_dataset(iris).inputs.shape == (150, 4)
    assert [source.name for source in read_manifest(tmp_path / "m.csv", role="benchmark")] == ["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("name\na\n", "Line 2 .* column 'file'"), ("file,role\na.csv,test\n", "Line 2 .* role 'test'")],
)
def test_a_bad_manifest_is_refused_by_line(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sklearn:diabetes", "bundles breast_cancer"),
        ("openml:credit", "needs a number"),
        ("absent.csv", "neither a file nor a folder"),
        ("", "neither a file nor a folder"),
        ("~nobody-here/a.csv", "neither a file nor a folder"),
        ("postgresql://me:hunter2@db/kb", r"'postgresql://me:\*\*\*@db/kb' is neither"),
        pytest.param("a" * 300, "Cannot open|neither a file", id="too long"),
    ],
)
def test_a_source_that_names_nothing_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        find_sources([spec])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.rename(columns={"target": "y"}), "--target"),
        (lambda f: f.assign(target=np.linspace(0, 1, len(f))), "300 distinct values"),
        (lambda f: f.assign(target="same"), "1 distinct values"),
        (lambda f: f.head(10), "at least 20"),
        (lambda f: f[["target"]], "no column besides"),
    ],
)
def test_a_table_that_is_no_classification_problem_is_refused(tmp_path, change, message):
    change(mixed_table()).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "t.parquet")


def test_unlabelled_rows_are_left_out_only_on_request(tmp_path):
    frame = mixed_table().astype({"target": float})
    frame.loc[4, "target"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="--skip-incomplete"):
        load_dataset(tmp_path / "t.csv")
    with pytest.warns(SmartCalWarning):
        assert len(load_dataset(tmp_path / "t.csv", skip_incomplete=True).y) == 299


def test_text_is_recognised_whatever_its_column_is_called(tmp_path):
    frame = pd.read_parquet(write_texts(tmp_path / "a.parquet"))
    frame.rename(columns={"text": "Review"}).to_csv(tmp_path / "b.csv", index=False)
    mixed_table()[["colour", "target"]].to_csv(tmp_path / "c.csv", index=False)
    a, b, c = (load_dataset(source) for source in find_sources([tmp_path]))
    assert (a.modality, c.modality) == ("text", "tabular")
    assert a.content_hash == b.content_hash


def test_saved_predictions_pass_the_input_gate(tmp_path):
    saved = load_dataset(write_predictions(tmp_path / "a.npz"))
    assert (saved.modality, saved.input_kind, saved.inputs.shape) == ("predictions", "logits", (400, 3))

    second = np.linspace(0.1, 0.9, 40)
    np.savez(tmp_path / "b.npz", probs=second, labels=["no", "yes"] * 20)
    binary = load_dataset(tmp_path / "b.npz")
    np.testing.assert_allclose(binary.inputs, np.c_[1 - second, second])
    assert binary.y.tolist() == [0, 1] * 20

    np.savez(tmp_path / "c.npz", probs=saved.inputs, labels=saved.y)
    with pytest.raises(InputError, match="logits"):
        load_dataset(tmp_path / "c.npz")


def test_a_multi_label_file_gives_a_two_class_set_for_labels_from_rare_to_common(tmp_path):
    rng = np.random.default_rng(0)
    positives = rng.permutation([0, 9, *range(10, 160, 10)])
    labels = (np.arange(400)[:, None] < positives).astype(float)
    labels[-7:] = np.nan
    probs = rng.random(labels.shape)
    np.savez(tmp_path / "tags.npz", probs=probs, labels=labels)
    (tmp_path / "m.csv").write_text("file,role,family\ntags.npz,benchmark,music\n")

    sources = read_manifest(tmp_path / "m.csv")
    assert sorted(positives[[source.label for source in sources]]) == list(range(10, 160, 20))
    assert {(source.family, source.role) for source in sources} == {("music", "benchmark")}
    assert {source.family for source in find_sources([tmp_path / "tags.npz"])} == {"tags"}
    for source in sources:
        dataset = load_dataset(source)
        assert dataset.name == f"tags:label-{source.label}"
        np.testing.assert_allclose(dataset.inputs[:, 1], probs[:-7, source.label])
        np.testing.assert_array_equal(dataset.y, labels[:-7, source.label])


def test_one_hot_labels_stay_one_set_and_labels_too_rare_to_use_are_explained(tmp_path):
    one_hot = np.eye(3)[np.arange(60) % 3]
    np.savez(tmp_path / "a.npz", probs=0.1 + 0.7 * one_hot, labels=one_hot)
    assert [source.name for source in find_sources([tmp_path / "a.npz"])] == ["a"]
    np.savez(tmp_path / "b.npz", probs=one_hot, labels=np.eye(60, 3))
    with pytest.raises(InputError, match="several labels a row.*it has 0"):
        load_dataset(tmp_path / "b.npz")


def test_hugging_face_images_are_read_as_the_images(tmp_path):
    plain = load_dataset(write_images(tmp_path / "plain.parquet"))
    records = [{"bytes": image, "path": f"{row}.png"} for row, image in enumerate(plain.inputs)]
    frame = pd.DataFrame({"img": records, "target": plain.y})
    frame.to_parquet(tmp_path / "a.parquet")
    assert load_dataset(tmp_path / "a.parquet").content_hash == plain.content_hash
    frame.assign(coarse_label=1).to_parquet(tmp_path / "b.parquet")
    with pytest.warns(SmartCalWarning, match="coarse_label.* left out"):
        assert load_dataset(tmp_path / "b.parquet").content_hash == plain.content_hash


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_a_list_column_is_read_as_features(tmp_path, shape):
    numbers = np.random.default_rng(0).normal(size=(40, 4)).astype("f4")
    cells = [None, *numbers.reshape(40, *shape).tolist()[1:]]
    pd.DataFrame({"embedding": cells, "age": 7, "target": [0, 1] * 20}).to_parquet(tmp_path / "a.parquet")
    dataset, numbers[0] = load_dataset(tmp_path / "a.parquet"), np.nan
    np.testing.assert_array_equal(dataset.inputs, np.c_[numbers, [7] * 40])
    assert dataset.categorical == ()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1.0], [1.0, 2.0]], "all of one length"),
        ([["a"], ["b"]], "must be of numbers"),
        ([{"x": 1}, {"x": 2}], "a column of its own"),
        ([{"bytes": None, "path": "a.png"}] * 2, "without their bytes"),
    ],
)
def test_nested_cells_that_are_no_features_are_refused(tmp_path, cells, message):
    pd.DataFrame({"x": cells * 20, "target": [0, 1] * 20}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "a.parquet")


def test_text_beside_other_columns_is_not_silently_made_categories(tmp_path):
    pd.read_parquet(write_texts(tmp_path / "a.parquet")).assign(idx=range(150)).to_parquet(
        tmp_path / "a.parquet"
    )
    with pytest.warns(SmartCalWarning, match="counts only as categories"):
        assert load_dataset(tmp_path / "a.parquet").modality == "tabular"


def test_a_data_set_shows_itself_and_its_name_stays_text():
    dataset = load_dataset(Source("<script>", "sklearn:iris"))
    assert str(dataset) == "The data set “<script>” (tabular) has 150 rows and 3 classes."
    assert "<script" not in dataset._repr_html_()


def test_the_example_in_the_manual():
    names, _ = run_page("docs/data-sources.md")
    assert names["task"].test_scores.shape[1] == 2
