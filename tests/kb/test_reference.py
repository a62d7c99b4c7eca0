"""The generated reference describes exactly what there is."""

import re

from smartcal_kb import Store, reference
from smartcal_workers import reference as workers
from smartcal_workers.build import Recipe
from smartcal_workers.classifiers import parse_classifier, parse_variant
from smartcal_workers.classifiers._names import _FROM_SCRATCH, _PERTURBATIONS
from smartcal_workers.classifiers._tabular import LEARNERS
from tests.support.manual import ROOT


def first_cells(markdown):
    return re.findall(r"^\| `(.*?)` \|", markdown, re.MULTILINE)


def sections(page):
    return dict(part.partition("\n")[::2] for part in re.split(r"^#+ ", page, flags=re.MULTILINE))


def test_every_view_table_and_column_of_a_database_is_described(tmp_path):
    page, expected = sections(reference.schema_page()), set()
    task_columns = first_cells(page["The columns of a task"])
    with Store(tmp_path / "kb.db") as store:
        stored = store.query("SELECT type, name FROM sqlite_master WHERE type IN ('table', 'view')").rows
        for kind, name in stored:
            if name.endswith("_version"):  # Alembic's
                continue
            section, columns = page.pop(f"The {kind} `{name}`"), store.query(f"SELECT * FROM {name}").columns
            assert sorted(first_cells(section) + task_columns * ("columns of a task" in section)) == sorted(
                columns
            )
            expected |= {*columns, *(f"{name}.{column}" for column in columns)}
    assert not [title for title in page if "`" in title]
    assert reference.COLUMNS.keys() <= expected


def test_every_key_classifier_and_variant_is_described():
    page = sections(workers.builds_page())
    assert sorted(first_cells(page["The keys of a recipe"])) == sorted(Recipe.model_fields)
    assert set(first_cells(page["Classifiers"])) >= {*LEARNERS, *_FROM_SCRATCH, "minilm", "saved"}
    for modality, names in workers.CLASSIFIERS.items():
        assert {parse_classifier(name).modality for name in names} == {modality}
    assert [parse_classifier(name).name for name in workers.NAME_FORMS] == list(workers.NAME_FORMS)
    assert {parse_variant(name).kind for name in first_cells(page["Variants"])} == {"clean", *_PERTURBATIONS}


def test_every_environment_variable_is_described():
    patterns = [
        "platform/smartcal/**/*.py",
        "workers/**/*.py",
        "kb/**/*.py",
        "deploy/*.*",
        "deploy/postgres/*",
    ]
    paths = [path for pattern in patterns for path in ROOT.glob(pattern) if path.name != "reference.py"]
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    described = first_cells(workers.environment_page())
    assert set(re.findall(r"\bSMARTCAL_[A-Z_]+", source)) <= set(described)
    assert [name for name in described if name not in source] == []
