"""What to build, as given by options, a TOML file or Python."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from smartcal.errors import InputError
from smartcal.grid import grid_settings
from smartcal_workers.classifiers import CLEAN, parse_classifier, parse_variant
from smartcal_workers.sources import Source, expand_home, find_sources, next_token_source, read_manifest

_Seconds = Annotated[float, Field(gt=0, le=1e6)]
_NAMED_SOURCES = ("sklearn:", "openml:", "openml-suite:")


class Recipe(BaseModel):
    """A build's data sets and grid. Each field is an option of ``smartcal build`` and a key of its file.

    Parameters
    ----------
    sources : sequence of str or Path, default=()
        ``sklearn:NAME``, ``openml:ID``, ``openml-suite:ID``, files and folders.
    manifests : sequence of Path, default=()
        Tables that list data sets.
    role : "knowledge" or "benchmark", default=None
        Only a manifest's data sets with this role are built, and all other sources are given this role.
    target : str, default=None
        The label column. None is ``target``.
    skip_incomplete : bool, default=False
        Whether to leave out rows without a label, rather than fail the data set.
    only : sequence of str, default=()
        Build only the data sets whose names match one of these patterns, in which ``*`` matches anything.
    limit : int, default=None
        Build only the first so many data sets, after ``only``.
    classifiers : sequence of str, default=None
        The classifiers to train. None gives each data set the defaults for its kind of data.
    calibrators : sequence of str, default=None
        The calibrators to try. None is all of them.
    blend : bool, default=False
        Whether to also score a default `SmartCal` fit on each task's test rows.
    seeds : sequence of int, default=(0,)
        Each gives one split of the rows.
    variants : sequence of str, default=("clean",)
        Kinds of noise to add to the calibration and test rows of text and images.
    small_calibration : bool, default=False
        Whether to also run each task of over 60 calibration rows with fewer of them. The number lies between
        50 and half of the rows, and varies from task to task.
    calibration_sizes : sequence of int, default=()
        Also run each task with each of these numbers of calibration rows, where it has more than that.
    next_token : int, default=None
        Turns text sets into next-token tasks with this many classes.
    language_model : str, default="distilgpt2"
        The causal language model that predicts those tokens.
    max_rows : int, default=None
        Larger data sets are sampled down to this many rows, keeping their class shares. None keeps all rows,
        except that a next-token task keeps 40,000.
    image_size : int, default=224
        The side in pixels at which backbones see images.
    folds : int, default=3
        The number of folds for cross-validation on the calibration rows. Use one value in a knowledge base.
    time_limit : float, default=300
        The seconds allowed for one evaluation.
    training_time_limit : float, default=3600
        The seconds allowed for training one classifier.
    retry_failed : bool, default=False
        Whether to run again what failed in an earlier build. A source that could not be read is always
        tried again.

    Examples
    --------
    >>> recipe = Recipe(sources=["sklearn:iris", "sklearn:wine"], only=["w*"])
    >>> [source.name for source in recipe.find_sources()]
    ['wine']
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    sources: tuple[str | Path, ...] = ()
    manifests: tuple[Path, ...] = ()
    role: Literal["knowledge", "benchmark"] | None = None
    target: str | None = None
    skip_incomplete: bool = False
    only: tuple[str, ...] = ()
    limit: int | None = Field(None, ge=1)
    classifiers: tuple[str, ...] | None = Field(None, min_length=1)
    calibrators: tuple[str, ...] | None = Field(None, min_length=1)
    blend: bool = False
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**31)], ...] = Field((0,), min_length=1)
    variants: tuple[str, ...] = (CLEAN,)
    small_calibration: bool = False
    calibration_sizes: tuple[Annotated[int, Field(ge=10)], ...] = ()
    max_rows: int | None = Field(None, ge=50)
    image_size: int = Field(224, ge=32, le=1024)
    next_token: int | None = Field(None, ge=2, le=1000)
    language_model: str = "distilgpt2"
    folds: int = Field(3, ge=2, le=20)
    time_limit: _Seconds = 300
    training_time_limit: _Seconds = 3600
    retry_failed: bool = False

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            name = first["loc"][0]
            if first["type"] == "extra_forbidden":
                raise InputError(
                    f"A build has no {name!r}; it has {', '.join(Recipe.model_fields)}."
                ) from None
            problem = first["msg"].replace("valid tuple", "list").replace("Tuple", "The list")
            raise InputError(f"The build's {name} cannot be {first['input']!r}. {problem}.") from None
        for classifier in self.classifiers or ():
            parse_classifier(classifier)
        for variant in self.variants:
            parse_variant(variant)
        grid_settings(self.calibrators)

    def find_sources(self) -> list[Source]:
        """The data sets that this recipe names, in order, after ``only`` and ``limit``.

        Returns
        -------
        list of Source
        """
        if not (self.sources or self.manifests):
            raise InputError("Name what to build: a source such as sklearn:wine, a --manifest or a --recipe.")
        found = find_sources(self.sources, self.target, self.role or "knowledge")
        found += [source for path in self.manifests for source in read_manifest(path, self.role, self.target)]
        if self.only:
            found = [source for source in found if any(fnmatchcase(source.name, name) for name in self.only)]
        if not found:
            raise InputError("No data set is left to build; check the manifest, --role and --only.")
        if self.next_token:
            found = [next_token_source(source, self.next_token, self.language_model) for source in found]
        return list(dict.fromkeys(found))[: self.limit]


def read_recipe(path: str | Path, **overrides: Any) -> Recipe:
    """Read a recipe from a TOML file, whose paths are relative to itself.

    Parameters
    ----------
    path : str or Path
    **overrides
        Fields of `Recipe` that replace the file's values.

    Returns
    -------
    Recipe

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "build.toml")
    ...     _ = path.write_text('sources = ["sklearn:iris"]')
    ...     read_recipe(path, seeds=[1, 2]).seeds
    (1, 2)
    """
    path = Path(path)
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}") from error
    recipe = Recipe(**{key.replace("-", "_"): value for key, value in fields.items()})
    located = {
        "sources": [
            spec if str(spec).startswith(_NAMED_SOURCES) else path.parent / expand_home(spec)
            for spec in recipe.sources
        ],
        "manifests": [path.parent / expand_home(manifest) for manifest in recipe.manifests],
    }
    if overrides.keys() & located:
        located = {"sources": [], "manifests": []}
    return Recipe(**dict(recipe) | located | overrides)
