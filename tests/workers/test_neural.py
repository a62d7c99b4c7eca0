"""Text and image classifiers, on tiny randomly initialised backbones in local folders."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from smartcal import InputError, SmartCalWarning
from smartcal_workers.build import Recipe
from smartcal_workers.classifiers import Trainer, Variant, _backbones, split_rows
from smartcal_workers.classifiers._perturbations import read_image, read_text
from smartcal_workers.sources import Source, load_dataset, next_token_source
from tests.support.datasets import TOPICS, write_images, write_texts

pytestmark = pytest.mark.slow

VARIANTS = {"text": ["typo:0.5", "embedding_noise:0.5"], "image": ["noise:0.4", "blur:5", "dropout:0.5"]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return {
        "text": load_dataset(write_texts(folder / "texts.parquet")),
        "image": load_dataset(write_images(folder / "images.parquet"), image_size=32),
    }


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    words = ["?", *(word for topic in TOPICS.values() for word in topic)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    small = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    configs = {
        "bert": transformers.BertConfig(vocab_size=len(words), intermediate_size=32, **small),
        "gpt2": transformers.GPT2Config(vocab_size=len(words), bos_token_id=0, eos_token_id=0, **small),
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1]),
        "vit": transformers.ViTConfig(image_size=64, patch_size=8, intermediate_size=32, **small),
    }
    torch.manual_seed(0)
    for name, config in configs.items():
        model = transformers.AutoModel.from_config(config)
        if name == "bert":  # as in a trained model, a word counts for more than its position
            model.get_input_embeddings().weight.data *= 50
        model.save_pretrained(folder / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder / name)
    return folder


@pytest.mark.parametrize(
    ("modality", "name"),
    [
        ("text", "fasttext"),
        ("text", "text:{}/bert"),
        ("text", "text:{}/gpt2"),
        ("text", "text:{}/bert+finetune"),
        ("image", "cnn"),
        ("image", "image:{}/resnet"),
        ("image", "image:{}/vit+knn"),
        ("image", "image:{}/vit+finetune"),
    ],
)
def test_each_kind_of_network_learns_and_feels_each_perturbation(data, models, modality, name):
    trainer, name = Trainer(data[modality]), name.format(models)
    generator_before = torch.get_rng_state()
    clean = trainer.predict(name)
    assert (clean.test_scores.argmax(axis=1) == clean.test_labels).mean() > 0.85
    assert clean.input_kind == ("probabilities" if name.endswith("+knn") else "logits")
    assert torch.equal(generator_before, torch.get_rng_state())
    for variant in VARIANTS[modality]:
        perturbed = trainer.predict(name, variant=variant)
        np.testing.assert_array_equal(perturbed.test_labels, clean.test_labels)
        if clean.input_kind == "logits":
            assert np.abs(perturbed.test_scores - clean.test_scores).max() > 0.01


def test_a_result_does_not_depend_on_what_the_trainer_did_before(data, models):
    for name in ("fasttext", f"text:{models}/gpt2"):
        used = Trainer(data["text"])
        used.predict(name, seed=0, variant="embedding_noise:0.1")
        got, fresh = (t.predict(name, 1, "embedding_noise:0.1") for t in (used, Trainer(data["text"])))
        np.testing.assert_array_equal(got.test_scores, fresh.test_scores)


def test_each_row_is_embedded_once_for_all_heads_and_seeds(data, models, monkeypatch):
    embedded, embed = [], _backbones._TextBackbone._embed_batch
    spy = lambda self, rows, variant: embedded.extend(rows) or embed(self, rows, variant)  # noqa: E731
    monkeypatch.setattr(_backbones._TextBackbone, "_embed_batch", spy)
    trainer = Trainer(data["text"])
    for head, seed in [("", 0), ("+knn", 0), ("+naive_bayes", 1)]:
        trainer.predict(f"text:{models}/bert{head}", seed)
    assert sorted(embedded) == list(range(150))


def test_empty_and_very_long_texts_get_finite_scores(data, models):
    texts = data["text"].inputs.copy()
    texts[split_rows(data["text"], 0).test[:2]] = ["", "soup " * 5000]
    for name in ("fasttext", f"text:{models}/gpt2"):
        assert np.isfinite(Trainer(replace(data["text"], inputs=texts)).predict(name).test_scores).all()


def test_typos_hit_the_stated_share_of_words_with_all_four_slips(data):
    dataset = replace(data["text"], inputs=np.array(["planet " * 2000], object))
    words = read_text(dataset, 0, Variant("typo", 0.3)).split()
    wrong = [word for word in words if word != "planet"]
    assert len(words) == 2000
    assert len(wrong) == pytest.approx(600, abs=60)
    slips = {(len(word), sorted(word) == sorted("planet")) for word in wrong}
    assert slips == {(5, False), (7, False), (6, False), (6, True)}


def test_image_perturbations_have_the_stated_strength(data):
    def image(*variant):
        return read_image(data["image"], 0, Variant(*variant), 64)

    assert (image("noise", 0.05) - image()).std() == pytest.approx(0.05, rel=0.05)
    assert (image("dropout", 0.3) == 0).all(axis=0).mean() == pytest.approx(0.3, abs=0.03)
    kernel = np.exp(-(np.arange(-1, 2) ** 2) / (2 * 0.8**2))
    kernel = np.outer(kernel, kernel) / kernel.sum() ** 2
    assert image("blur", 3)[1, 20, 30] == pytest.approx((image()[1, 19:22, 29:32] * kernel).sum(), rel=1e-5)


def test_a_broken_image_and_a_folder_of_pickled_weights_are_refused(data, models, tmp_path):
    images = data["image"].inputs.copy()
    images[5] = b"not an image"
    with pytest.raises(InputError, match="Row 5 of images is not a readable image"):
        Trainer(replace(data["image"], inputs=images)).predict(f"image:{models}/resnet")
    (tmp_path / "config.json").write_bytes((models / "resnet" / "config.json").read_bytes())
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="folder with safetensors"):
        Trainer(data["image"]).predict(f"image:{tmp_path}")


def test_without_torch_tables_work_and_text_names_the_extra(data):
    script = f"""
import sys
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "transformers", "PIL"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
import smartcal_workers.build
from smartcal_workers.classifiers import Trainer
from smartcal_workers.sources import load_dataset
print(Trainer(load_dataset("sklearn:iris")).predict("knn").test_scores.shape)
Trainer(load_dataset({data["text"].source.location!r})).predict("fasttext")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "(30, 3)\n"
    assert "Install SmartCal's torch extra" in done.stderr


def test_fine_tuning_repeats_and_leaves_the_frozen_backbone_alone(data, models):
    frozen, tuned = f"text:{models}/bert", f"text:{models}/bert+finetune"
    one, other = Trainer(data["text"]), Trainer(data["text"])
    first = [one.predict(name).test_scores for name in (frozen, tuned)]
    second = [other.predict(name).test_scores for name in (tuned, frozen)]
    np.testing.assert_array_equal(first, second[::-1])


def test_next_token_scores_are_the_language_models_own_on_each_prefix(data, models):
    folder = str(models / "gpt2")
    (source,) = Recipe(
        sources=[data["text"].source.location], next_token=10, language_model=folder
    ).find_sources()
    dataset = load_dataset(source, max_rows=200)
    assert (dataset.name, dataset.source.family) == ("texts:gpt2-next-10", "texts")
    words = [text.split() for text in dataset.inputs]
    assert [w[at] for w, at in zip(words, dataset.positions, strict=True)] == [
        dataset.classes[c] for c in dataset.y
    ]

    trainer, rows = Trainer(dataset), split_rows(dataset, 0).test
    task = trainer.predict("language_model")
    assert (task.calibration_scores.shape, task.input_kind) == ((100, 10), "logits")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    for row, scores in zip(rows[:20], task.test_scores, strict=False):
        prefix = torch.tensor([tokenizer.convert_tokens_to_ids(words[row][: dataset.positions[row]])])
        expected = model(prefix).logits[0, -1, tokenizer.convert_tokens_to_ids(list(dataset.classes))]
        np.testing.assert_allclose(scores, expected.log_softmax(0), atol=0.01)

    mistyped = trainer.predict("language_model", variant="typo:0.5")
    np.testing.assert_array_equal(mistyped.test_labels, task.test_labels)
    assert np.abs(mistyped.test_scores - task.test_scores).max() > 0.1


def test_next_token_needs_a_text_set_with_enough_tokens(data, models):
    with pytest.raises(InputError, match="15 distinct tokens"):
        load_dataset(next_token_source(data["text"].source, 1000, str(models / "gpt2")))
    with pytest.raises(InputError, match="needs a text set"):
        load_dataset(next_token_source(Source("iris", "sklearn:iris"), 10))


def test_falling_back_from_a_granted_gpu_warns(data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    trainer = Trainer(data["text"], gpu=True)
    with pytest.warns(SmartCalWarning, match="granted a GPU but runs on the CPU"):
        trainer.predict("fasttext")
    assert trainer.device == "cpu"
