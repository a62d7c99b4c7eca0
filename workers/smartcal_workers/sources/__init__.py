"""Where data sets come from: scikit-learn, OpenML, tables, folders, manifests and saved predictions."""

from smartcal_workers.sources._dataset import Dataset, Modality, Source
from smartcal_workers.sources._finding import expand_home, find_sources, read_manifest
from smartcal_workers.sources._loading import load_dataset
from smartcal_workers.sources._next_token import next_token_source, tokenize_words
from smartcal_workers.sources._pretrained import PRETRAINED, loading_pretrained

__all__ = [
    "PRETRAINED",
    "Dataset",
    "Modality",
    "Source",
    "expand_home",
    "find_sources",
    "load_dataset",
    "loading_pretrained",
    "next_token_source",
    "read_manifest",
    "tokenize_words",
]
