"""The names that a build takes, and the environment variables. The manual's pages on both come from here."""

import inspect
import re
from collections.abc import Iterable

from smartcal_workers.build import Recipe
from smartcal_workers.classifiers import DEFAULT_CLASSIFIERS
from smartcal_workers.sources import PRETRAINED, Modality

_EARLY_STOPPED = (
    "at a learning rate of 0.1, for up to 1,000 rounds. It stops when 20 rounds bring no gain on a fifth of "
    "the training rows."
)

#: The classifiers for each kind of data, other than the pretrained backbones.
CLASSIFIERS: dict[Modality, dict[str, str]] = {
    "tabular": {
        "decision_tree": "scikit-learn's decision tree.",
        "random_forest": "scikit-learn's random forest.",
        "gradient_boosting": "scikit-learn's gradient boosting.",
        "adaboost": "scikit-learn's AdaBoost, on trees with one split.",
        "xgboost": "XGBoost, with 64 bins. It is a default only where it is installed.",
        "svm": "A support vector machine with Platt scaling, trained on at most 2,000 rows.",
        "naive_bayes": "Gaussian naive Bayes.",
        "logistic_regression": "scikit-learn's logistic regression.",
        "knn": "The five nearest neighbours.",
        "mlp": "scikit-learn's multi-layer perceptron.",
        "xgboost_early": f"XGBoost {_EARLY_STOPPED}",
        "lightgbm": f"LightGBM {_EARLY_STOPPED}",
    },
    "text": {"fasttext": "Embeddings of n-grams, trained from scratch."},
    "image": {"cnn": "A small convolutional network, trained from scratch on images of 32 pixels a side."},
    "tokens": {"language_model": "The model that `language_model` names. Nothing is trained."},
    "predictions": {"saved": "The saved scores themselves. They are used whatever `classifiers` says."},
}

#: The other forms that a classifier's name may take, each by an example.
NAME_FORMS = {
    "text:MODEL": "Any other backbone for text. `MODEL` is a Hugging Face name, or a folder that every node "
    "has. Its weights must be in the safetensors format. A backbone sees up to 128 tokens of a text.",
    "image:MODEL": "The same, for images.",
    "minilm+knn": "A backbone with any tabular classifier as its head, in place of the linear one. All heads "
    "and seeds of a backbone share one pass over the data.",
    "minilm+finetune": "A backbone in which all layers but the word embeddings are trained. Training uses up "
    "to 3,200 rows, for two epochs or at least 100 steps.",
    "lightgbm@weighted": "Every class has the same weight in training. It works for tabular classifiers, "
    "also as heads, except `knn`.",
    "lightgbm@downsampled": "The training rows of common classes are thinned to the size of the median class "
    "(with two classes, the rarer one), but not below ten. It works for any classifier that is trained.",
}

#: The variants, each by an example.
VARIANTS = {
    "clean": "Changes nothing.",
    "noise:0.2": "Adds Gaussian noise with this standard deviation to pixels that run from 0 to 1.",
    "blur:5": "Blurs an image, with a Gaussian kernel of this odd size.",
    "dropout:0.3": "Turns this share of an image's pixels black.",
    "typo:0.2": "Inserts, deletes, replaces or swaps a letter in this share of a text's words. In a "
    "next-token task, only the words before the token change.",
    "embedding_noise:0.1": "Adds Gaussian noise of this size to a text's token embeddings.",
}

#: Each environment variable's default and meaning.
VARIABLES = {
    "SMARTCAL_KB": (
        "`knowledge.db` in your data folder, such as `~/.local/share/smartcal/`",
        "The knowledge base that the commands and `Store` use, as a URL or a path. `--kb` overrides it.",
    ),
    "PGPASSWORD": ("", "The PostgreSQL password, if the URL has none. `~/.pgpass` works too."),
    "SMARTCAL_TOKEN": (
        "A new token for each run of the service",
        "The token that `smartcal serve` demands and that `Client` sends. Without it, the service listens "
        "only on this machine.",
    ),
    "RAY_ADDRESS": ("A private Ray on this machine", "The Ray cluster on which `smartcal build` runs."),
    "SMARTCAL_CACHE": (
        "`smartcal` in your cache folder",
        "Where OpenML's data sets are kept. Several builds may share the folder.",
    ),
    "SMARTCAL_OPENML_SERVER": ("`https://www.openml.org/api/v1/xml`", "The OpenML server."),
    "SMARTCAL_OPENML_TIMEOUT": ("60", "The seconds for which OpenML may be silent, up to 3,600."),
}

#: The same, for the variables that only the files in ``deploy/`` read.
DEPLOYMENT_VARIABLES = {
    "SMARTCAL_DATA": ("`deploy/data`", "The folder that Compose shows to every Ray node as `/data`."),
    "WORKER_CPUS": ("2", "The cores of each Ray worker under Compose."),
    "SMARTCAL_TOKEN_FILE": ("", "A file from which the image sets `SMARTCAL_TOKEN`."),
    "PGPASSWORD_FILE": ("", "A file from which the image sets `PGPASSWORD`."),
    "SMARTCAL_PASSWORD_FILE": ("", "A file with the password that `database.sql` gives the role `smartcal`."),
    "ANALYST_PASSWORD_FILE": ("", "A file with the password that `analyst.sql` gives the role `analyst`."),
}

_DATA = {
    "tabular": "Tables",
    "text": "Text",
    "image": "Images",
    "tokens": "Next token",
    "predictions": "Scores",
}


def _table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| `{name}` | {' | '.join(cells)} |" for name, *cells in rows]
    return "\n".join([f"| {header} |", "|---" * (header.count("|") + 1) + "|", *lines])


def _recipe_keys() -> str:
    """`Recipe`'s docstring describes each key."""
    pattern = r"^(\w+) : (.*), default=(.*)\n((?: {4}.*\n)+)"
    rows = [
        (key, kind, f"`{default}`", " ".join(meaning.replace("``", "`").split()))
        for key, kind, default, meaning in re.findall(pattern, inspect.getdoc(Recipe) or "", re.MULTILINE)
    ]
    return _table("Key | Type | Default | Meaning", rows)


def _classifier_names() -> str:
    rows = []
    for modality, described in CLASSIFIERS.items():
        backbones = {
            name: f"A linear head on the frozen backbone `{model}`."
            for name, (kind, model) in PRETRAINED.items()
            if kind == modality
        }
        for name, meaning in (described | backbones).items():
            rows.append((name, _DATA[modality], "yes" * (name in DEFAULT_CLASSIFIERS[modality]), meaning))
    return _table("Name | Data | Default | Model", rows)


def builds_page() -> str:
    """Describe the keys of a build's TOML file, and the names of its classifiers and variants.

    Returns
    -------
    str
        A page of Markdown.

    Examples
    --------
    >>> "| `random_forest` | Tables | yes |" in builds_page()
    True
    """
    return f"""\
# Recipes, classifiers and variants

## The keys of a recipe

A recipe is the TOML file that `smartcal build --recipe` reads. Each key is also an option of that command,
and an argument of `Recipe`. In the file, write a sequence as a list, and leave a key out to get its default.

{_recipe_keys()}

## Classifiers

Each data set takes those of the named classifiers that suit its kind of data.

{_classifier_names()}

The tabular classifiers keep their libraries' defaults. On a large table they get fewer boosting rounds or
epochs, and use a sample of the features. Before training, missing numbers become the median, numbers are
standardised, and the 20 commonest categories of each column are one-hot encoded. All of that is learnt from
the training rows alone.

A name can also take these forms:

{_table("Example | Meaning", NAME_FORMS.items())}

## Variants

A variant adds noise to the calibration and test rows, never to the training rows, and makes tasks of its own.
A data set that suits none of a build's variants is built as `clean`.

{_table("Example | Effect", VARIANTS.items())}
"""


def environment_page() -> str:
    """Describe the environment variables that SmartCal and its deployment files read.

    Returns
    -------
    str
        A page of Markdown.

    Examples
    --------
    >>> "`SMARTCAL_KB`" in environment_page()
    True
    """
    own, deployed = (
        _table("Variable | Default | Meaning", ((name, *cells) for name, cells in variables.items()))
        for variables in (VARIABLES, DEPLOYMENT_VARIABLES)
    )
    return f"# Environment variables\n\n{own}\n\n## In a deployment\n\n{deployed}\n"
