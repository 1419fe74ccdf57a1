"""Word vectors as GloVe and word2vec write them in text, and documents as masses on words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monge.core.arrays import Array
from monge.io import files, numbers

MOST_BYTES = 2 * 10**10
# Scripts such as Devanagari write vowels as marks, which \w leaves out.
WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+(?:'[^\W_]+)*")


def read_vectors(path: str | Path, words: Collection[str] | None = None) -> tuple[list[str], Array]:
    """The words and their vectors (words, d), from a UTF-8 file. With `words`, only those are kept."""
    found, dimension, stated, count = dict[str, Array](), 0, None, 0
    with files.reading(path := Path(path)), path.open(encoding="utf-8-sig") as file:
        files.check_size(path, MOST_BYTES)
        try:
            for line, text in enumerate(file, 1):
                if not (text := text.rstrip(" \t\r\n")):
                    continue
                if not dimension and stated is None and (header := re.fullmatch(r"(\d+)[ \t]+(\d+)", text)):
                    stated, dimension = map(int, header.groups())
                    continue
                head, count = re.match(r"[^ \t]*", text)[0], count + 1  # type: ignore[index]
                if dimension and words is not None and head not in words:
                    continue
                fields = re.split(r"[ \t]+", text)
                dimension = dimension or len(fields) - 1
                # A few of GloVe's words have spaces in them.
                word, values = fields[:-dimension], [numbers.parse(value, "point") for value in fields[-dimension:]]
                if not word or None in values or (len(word) > 1 and "." in word[-1] and numbers.is_number(word[-1])):
                    raise ValueError(f"line {line} is not a word followed by {dimension or 'its'} numbers")
                if words is None or " ".join(word) in words:
                    found.setdefault(" ".join(word), np.array(values))
        except UnicodeDecodeError:
            raise ValueError("it is not text in UTF-8; a word2vec model must be saved with binary=False") from None
        if stated not in (None, count):
            raise ValueError(f"its first line promises {stated:,} words, and it has {count:,}")
    return list(found), np.array(list(found.values())).reshape(len(found), dimension)


def read_documents(paths: Sequence[Path], vectors: Path) -> tuple[list[str], Array, Any, list[str]]:
    """The words in use, their vectors, a sparse row of counts for each document, and a note on each."""
    from scipy.sparse import csr_array

    tallies = []
    for path in paths:
        with files.reading(path):
            text = unicodedata.normalize("NFC", files.read_text(path)).replace("’", "'")
            tallies.append(Counter(WORD.findall(text)))

    def forms(word: str) -> tuple[str, ...]:
        return word, word.lower(), word.partition("'")[0], word.lower().partition("'")[0]

    words, points = read_vectors(vectors, {form for tally in tallies for word in tally for form in forms(word)})
    places, entries, notes = {word: k for k, word in enumerate(words)}, [], []
    for row, (path, tally) in enumerate(zip(paths, tallies, strict=True)):
        columns = {word: next((places[form] for form in forms(word) if form in places), None) for word in tally}
        unknown = [word for word in tally if columns[word] is None]
        if len(unknown) == len(tally):
            raise ValueError(f"{path} has no word that is in {vectors}")
        entries += [(count, row, columns[word]) for word, count in tally.items() if columns[word] is not None]
        missing = f", of which {sum(tally[word] for word in unknown):,} have no vector, such as {unknown[:3]}"
        notes.append(f"{tally.total():,} words{missing if unknown else ''}")
    counts, rows, bins = zip(*entries, strict=True)
    return words, points, csr_array((np.array(counts, float), (rows, bins)), (len(paths), len(words))), notes
