"""Pretrained models, from a hub or a folder: frozen, as makers of embeddings, or fine-tuned."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from smartcal_workers.classifiers._names import Variant
from smartcal_workers.classifiers._networks import fast_dtype, in_batches, seeded, train_network
from smartcal_workers.classifiers._perturbations import read_image, read_text, row_generator
from smartcal_workers.sources import Dataset, loading_pretrained

_BATCH = 64
_MAX_TOKENS = 128
_FINE_TUNING_ROWS = 3200
# The new head must move further than the pretrained layers, at the one learning rate.
_HEAD_GAIN = 5
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Backbone:
    """Embeds rows of one data set. A variant's embeddings serve every head and every seed."""

    def __init__(self, name: str, dataset: Dataset, device: torch.device) -> None:
        self.name = name
        self._dataset = dataset
        self._device = device
        self._dtype = fast_dtype(device)
        with seeded(0):  # a layer that the weights lack, such as a pooler, is drawn at random
            model = transformers.AutoModel.from_pretrained(
                name, dtype=self._dtype, use_safetensors=True, trust_remote_code=False
            )
        self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(device).eval()
        self._embeddings: dict[Variant, dict[int, np.ndarray]] = {}

    def embed(self, rows: np.ndarray, variant: Variant) -> np.ndarray:
        known = self._embeddings.setdefault(variant, {})
        # In order of length, so that texts need little padding.
        missing = sorted(
            set(rows.tolist()) - set(known), key=lambda row: (len(self._dataset.inputs[row]), row)
        )
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            with torch.inference_mode():
                known.update(zip(batch, self._embed_batch(batch, variant).float().cpu().numpy(), strict=True))
        return np.stack([known[row] for row in rows.tolist()])

    def fine_tune(self, train: np.ndarray, seed: int) -> Callable[[np.ndarray, Variant], np.ndarray]:
        """Train all layers and a linear head on the first rows. This backbone then serves nothing else."""
        train, mixed = train[:_FINE_TUNING_ROWS], self._dtype == torch.bfloat16
        # Small updates vanish in bfloat16 weights, so only the arithmetic is done in it.
        self._dtype = torch.float32
        self._model.float()
        if self._dataset.modality == "text":  # most of a small model's weights, and few get a gradient
            self._model.get_input_embeddings().requires_grad_(False)

        def embed(rows: np.ndarray, variant: Variant) -> torch.Tensor:
            with torch.autocast(self._device.type, torch.bfloat16, enabled=mixed):
                return self._embed_batch(rows.tolist(), variant).float()

        with seeded(seed, self._device):
            width = embed(train[:1], Variant()).shape[1]
            head = torch.nn.Linear(width, len(self._dataset.classes)).to(self._device)
            for parameter in head.parameters():  # a random head would push the pretrained layers at random
                torch.nn.init.zeros_(parameter)

            def logits(rows: np.ndarray, variant: Variant) -> torch.Tensor:
                return head(_HEAD_GAIN * embed(rows, variant))

            network = torch.nn.ModuleList([self._model, head]).train()
            y = self._dataset.y[train]
            train_network(network, lambda batch: logits(train[batch.numpy()], Variant()), y, 2, 2e-4, 32)
        return lambda rows, variant: in_batches(lambda batch: logits(batch, variant), rows)

    def _embed_batch(self, rows: list[int], variant: Variant) -> torch.Tensor:
        raise NotImplementedError


class _TextBackbone(Backbone):
    """The mean of the last layer over a text's tokens, for encoders and GPT-type models alike."""

    def __init__(self, name: str, dataset: Dataset, device: torch.device) -> None:
        super().__init__(name, dataset, device)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)

    def _embed_batch(self, rows: list[int], variant: Variant) -> torch.Tensor:
        texts = [read_text(self._dataset, row, variant) for row in rows]
        limit = min(_MAX_TOKENS, getattr(self._model.config, "max_position_embeddings", _MAX_TOKENS))
        encoded = self._tokenizer(texts, truncation=True, max_length=limit)["input_ids"]
        # Padded here, since GPT-2's tokenizer has no padding token and gives no token for an empty text.
        tokens = [torch.tensor(ids or [0]) for ids in encoded]
        pad = torch.nn.utils.rnn.pad_sequence
        mask = pad([torch.ones_like(ids) for ids in tokens], batch_first=True).to(self._device)
        vectors = self._model.get_input_embeddings()(pad(tokens, batch_first=True).to(self._device))
        if variant.kind == "embedding_noise":
            for position, (row, ids) in enumerate(zip(rows, tokens, strict=True)):
                noise = row_generator(self._dataset, row, variant).standard_normal(
                    (len(ids), vectors.shape[2])
                )
                vectors[position, : len(ids)] += torch.from_numpy(variant.strength * noise).to(vectors)
        states = self._model(inputs_embeds=vectors, attention_mask=mask).last_hidden_state.float()
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


class _ImageBackbone(Backbone):
    """A convolutional model's mean feature map, or a transformer's class token."""

    def __init__(self, name: str, dataset: Dataset, device: torch.device) -> None:
        super().__init__(name, dataset, device)
        # The image processors themselves need torchvision; their two constants are all that is wanted.
        file = transformers.utils.cached_file(
            name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
        )
        config = _IMAGENET | (json.loads(Path(file).read_text(encoding="utf-8")) if file else {})
        self._mean, self._std = (torch.tensor(config[key]).reshape(-1, 1, 1) for key in _IMAGENET)
        self._options: dict[str, Any] = {}
        if "interpolate_pos_encoding" in inspect.signature(self._model.forward).parameters:
            self._options["interpolate_pos_encoding"] = True

    def _embed_batch(self, rows: list[int], variant: Variant) -> torch.Tensor:
        size = self._dataset.image_size
        assert size is not None
        images = torch.from_numpy(np.stack([read_image(self._dataset, row, variant, size) for row in rows]))
        pixels = ((images - self._mean) / self._std).to(
            self._device, self._dtype, memory_format=torch.channels_last
        )
        states = self._model(pixel_values=pixels, **self._options).last_hidden_state.float()
        return states.mean(dim=(2, 3)) if states.ndim == 4 else states[:, 0]


def load_backbone(name: str, dataset: Dataset, device: torch.device) -> Backbone:
    with loading_pretrained(name):
        return (_TextBackbone if dataset.modality == "text" else _ImageBackbone)(name, dataset, device)
