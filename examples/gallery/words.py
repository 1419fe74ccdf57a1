"""Histograms of words, averaged over word vectors. The three texts are made up for this example.

It downloads the embedding table of sentence-transformers/all-MiniLM-L6-v2 (90 MB, Apache 2.0).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import monge

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "sailors steer huge ships across stormy oceans",
    "sailor sails enormous boats over windy seas",
    "seamen navigate giant vessels through rainy waters",
]
tokens = np.array(Path(hf_hub_download(MODEL, "vocab.txt")).read_text(encoding="utf-8").splitlines())
table = load_file(hf_hub_download(MODEL, "model.safetensors"))["embeddings.word_embeddings.weight"]
whole = np.char.isalpha(tokens) & (np.char.str_len(tokens) > 2)
words, vectors = tokens[whole], table[whole] / np.linalg.norm(table[whole], axis=1, keepdims=True)

counts = np.array([np.sum(words[:, None] == text.split(), 1) for text in TEXTS])
used = counts.any(0)
# The barycenter may use any word of the vocabulary.
barycenter = monge.barycenter(monge.Points(vectors, vectors[used]), counts[:, used], eps=0)

figure, axes = plt.subplots(1, 2, figsize=(9, 4), sharex=True, layout="constrained")
means = {"Euclidean mean": monge.euclidean_mean(counts), "Wasserstein barycenter": barycenter.masses}
for axis, (title, masses) in zip(axes, means.items(), strict=True):
    top = np.argsort(masses, kind="stable")[-min(21, np.count_nonzero(masses)) :]
    axis.barh(words[top], masses[top])
    axis.set(title=title)
figure.savefig("words.png", dpi=80)
