"""Where data sets come from: scikit-learn, OpenML, tables, folders, manifests and saved predictions."""

from smartcal_workers.sources._dataset import Dataset, Modality, Source
from smartcal_workers.sources._finding import find_sources, read_manifest
from smartcal_workers.sources._loading import load_dataset

__all__ = ["Dataset", "Modality", "Source", "find_sources", "load_dataset", "read_manifest"]
