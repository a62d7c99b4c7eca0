"""Named arrays as compressed bytes: NumPy's ``.npz``, with pickles refused both ways."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from smartcal_kb.errors import KnowledgeBaseError


def pack_arrays(arrays: Mapping[str, ArrayLike]) -> bytes:
    buffer = io.BytesIO()
    # Scores hardly shrink beyond the first level, which is several times faster than the default.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()


def unpack_arrays(packed: bytes) -> dict[str, np.ndarray]:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(packed), allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, zipfile.BadZipFile) as error:
        raise KnowledgeBaseError(f"The stored arrays cannot be read: {error}") from error
