"""Small data sets of each modality, written to files."""

import io

import numpy as np
import pandas as pd

TOPICS = {
    "food": ["bread", "cheese", "soup", "apple", "dinner"],
    "sport": ["goal", "match", "team", "score", "league"],
    "travel": ["train", "hotel", "flight", "ticket", "beach"],
}


def mixed_table(rows=300, seed=0):
    """Three classes that a number and a category each tell apart, with cells missing in both."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    colours = np.array(["red", "green", "blue"], object)
    frame = pd.DataFrame(
        {
            "size": (2 * y + rng.normal(size=rows)).round(3),
            "colour": colours[np.where(rng.random(rows) < 0.8, y, rng.integers(3, size=rows))],
            "count": rng.integers(100, size=rows),
            "target": y,
        }
    )
    frame.loc[rng.random(rows) < 0.1, "size"] = np.nan
    frame.loc[rng.random(rows) < 0.1, "colour"] = None
    return frame


def write_texts(path, rows=150):
    rng = np.random.default_rng(0)
    labels = rng.choice(list(TOPICS), rows)
    texts = [" ".join(rng.choice(TOPICS[label], rng.integers(2, 7))) for label in labels]
    pd.DataFrame({"text": texts, "target": labels}).to_parquet(path)
    return path


def write_images(path, rows=90):
    """Noisy squares whose brightest colour channel is the class."""
    from PIL import Image

    rng = np.random.default_rng(0)
    labels, images = np.arange(rows) % 3, []
    for label in labels:
        pixels = rng.integers(60, 140, (16, 16, 3), np.uint8)
        pixels[..., label] += 60
        Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
        images.append(stream.getvalue())
    pd.DataFrame({"image": images, "target": labels}).to_parquet(path)
    return path


def write_predictions(path, rows=400, classes=3, seed=0):
    """Logits that are twice as sharp as they should be."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, classes))
    np.savez(path, logits=2 * logits, labels=(logits + rng.gumbel(size=logits.shape)).argmax(axis=1))
    return path
