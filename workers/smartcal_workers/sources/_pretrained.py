"""Short names of pretrained models, and how any of them is loaded."""

from collections.abc import Iterator
from contextlib import contextmanager

from smartcal.errors import InputError, import_extra
from smartcal_workers.sources._dataset import Modality

PRETRAINED: dict[str, tuple[Modality, str]] = {
    "minilm": ("text", "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": ("text", "distilbert/distilgpt2"),
    "gpt2": ("text", "openai-community/gpt2"),
    "resnet50": ("image", "microsoft/resnet-50"),
    "dinov2": ("image", "facebook/dinov2-small"),
    "vit": ("image", "google/vit-base-patch16-224"),
}


@contextmanager
def loading_pretrained(name: str) -> Iterator[None]:
    """Keep ``transformers`` quiet in the block, and turn a failure to load ``name`` into an InputError."""
    settings = import_extra("transformers", f"The model {name}").utils.logging
    verbosity, bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()  # it would report the classification head, which is dropped on purpose
    settings.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load {name!r} as a hub model or a folder with safetensors: {error}"
        ) from error
    finally:
        settings.set_verbosity(verbosity)
        if bars:
            settings.enable_progress_bar()
