"""Works out whether a table's feature columns are images, text or numbers, and turns them into arrays."""

import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd

from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import row_blocks
from smartcal_workers.sources._dataset import Modality

_NESTED = (dict, list, np.ndarray)
_SMALLEST_IMAGE_BYTES = 60  # a PNG of one pixel has 67


def flatten(name: str, features: pd.DataFrame) -> pd.DataFrame:
    """Give each cell one value: an image's bytes, or one number of a list, such as an embedding."""
    nested = {key for key, column in _not_numeric(features) if is_nested(column)}
    if not nested:
        return features
    parts = [_unnested(name, column) if key in nested else column for key, column in features.items()]
    return pd.concat(parts, axis=1)


def read_features(name: str, features: pd.DataFrame) -> tuple[Modality, np.ndarray, tuple[int, ...]]:
    """The modality and inputs of flat ``features``, and which columns of a table are categories."""
    not_numeric = _not_numeric(features)
    images = [key for key, column in not_numeric if _holds_files(column, alone=features.shape[1] == 1)]
    if len(images) > 1:
        raise InputError(f"{name} has images in the columns {images}; keep one of them.")
    if images:
        if others := [key for key in features if key != images[0]]:
            _warn(f"{name} is read as the images in {images[0]!r}; the columns {others[:10]} are left out.")
        return "image", features[images[0]].fillna(b"").to_numpy(object), ()
    phrases = {key for key, column in not_numeric if _is_prose(column)}
    prose = [key for key in features if key in phrases or str(key).lower() == "text"]
    if prose and features.shape[1] == 1:
        return "text", as_text(features[prose[0]]).fillna("").to_numpy(object), ()
    if prose:
        _warn(
            f"{name} is read as a table, so the text in {prose[:10]} counts only as categories. "
            "To train on text, keep one text column and the label."
        )
    return "tabular", *_as_table(features)


def as_text(column: pd.Series) -> pd.Series:
    """Spell values alike whichever type a file format gave them: 1, 1.0 and "1" are one category."""
    if isinstance(column.dtype, pd.StringDtype):
        return column

    def spell(value: object) -> str:
        return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

    return column.astype(object).map(spell, na_action="ignore").astype(object)


def is_nested(column: pd.Series) -> bool:
    return isinstance(_first(column), _NESTED)


def _warn(message: str) -> None:
    warnings.warn(message, SmartCalWarning, stacklevel=3)


def _are_numeric(features: pd.DataFrame) -> np.ndarray:
    return np.array([pd.api.types.is_numeric_dtype(kind) for kind in features.dtypes], bool)


def _not_numeric(features: pd.DataFrame) -> list[tuple[Hashable, pd.Series]]:
    """Found by their types, since taking out each column of a wide table is slow."""
    return list(features.loc[:, ~_are_numeric(features)].items())


def _first(column: pd.Series) -> object:
    return next(iter(column.dropna()), None) if column.dtype == object else None


def _unnested(name: str, column: pd.Series) -> pd.Series | pd.DataFrame:
    where, first, cells = f"The column {column.name!r} of {name}", _first(column), column.dropna()
    if isinstance(first, dict):
        if "bytes" not in first:
            raise InputError(f"{where} holds records of {list(first)}; give each field a column of its own.")
        images = cells.map(lambda cell: cell["bytes"])  # how Hugging Face's `datasets` stores an image
        if images.isna().any():
            raise InputError(f"{where} holds the paths of images without their bytes; embed the images.")
        return images.reindex(column.index)
    try:
        numbers = np.array([_numbers(cell) for cell in cells])
    except (ValueError, TypeError):
        raise InputError(f"{where} holds lists, which must be of numbers and all of one length.") from None
    names = [f"{column.name}[{position}]" for position in range(numbers.shape[1])]
    return pd.DataFrame(numbers, cells.index, names).reindex(column.index)


def _numbers(cell: list | np.ndarray) -> np.ndarray:
    if len(cell) and isinstance(cell[0], list | np.ndarray):
        return np.concatenate([_numbers(part) for part in cell])
    return np.asarray(cell, float)


def _holds_files(column: pd.Series, alone: bool) -> bool:
    """Beside other columns, short bytes are categories, as older ARFF readers write them."""
    first = _first(column)
    return isinstance(first, bytes) and (alone or len(first) >= _SMALLEST_IMAGE_BYTES)


def _is_prose(column: pd.Series) -> bool:
    """Whether it is mostly distinct phrases, which would be useless as categories."""
    values = column if column.dtype == object else column.unique()  # objects may have no hash
    return len({value for value in values if isinstance(value, str) and " " in value}) > len(column) / 2


def _as_table(features: pd.DataFrame) -> tuple[np.ndarray, tuple[int, ...]]:
    table, numeric = np.empty(features.shape, np.float32), _are_numeric(features)
    for rows in row_blocks(len(features), features.shape[1], min_rows=4096):
        values = features.iloc[rows, numeric].to_numpy(np.float64, na_value=np.nan)
        table[rows, numeric] = np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)
    categorical = []
    for index in np.flatnonzero(~numeric).tolist():
        if pd.api.types.is_datetime64_any_dtype(column := features.iloc[:, index]):
            table[:, index] = (column - column.min()).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        else:
            codes = pd.factorize(as_text(column), sort=True)[0]
            table[:, index] = np.where(codes < 0, np.nan, codes)
            categorical.append(index)
    return table, tuple(categorical)
