"""Free text: telling it from labels, and its words as sparse columns."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..kernels.jit import Array
from ..kernels.sparse import CompressedMatrix
from .columns import Labels
from .sparse import as_starts, take_major

LONGEST_WORD = 30
NORMALISED_LETTERS = 1000  # at a time, since a run of accents takes time by its square
SAMPLED_TEXTS = 20_000  # distinct ones, from which the words are chosen
FEWEST_ROWS = 3  # that hold a word
# Distinct values are free text if they have so many words on average, and are either many or mostly unrepeated.
LONG_WORDS, MANY_TEXTS = 3.0, 50
SHORT_WORDS, FEWEST_TEXTS = 2.0, 10

_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # `\w` lacks vowel signs and accents.
_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
_UNSPACED = f"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff{_HAN}"  # Thai to Tibetan, Burmese, Khmer and kana
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")
_LETTERS = f"(?:[^\\W_]|[{_MARKS}])+"
_WORD = re.compile(f"{_LETTERS}(?:'{_LETTERS})*|[\u2600-\u27bf\U0001f300-\U0001faff]")
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_HAN_LETTER = re.compile(f"[{_HAN}]")


def words_of(text: str) -> set[str]:
    """The words in lower case. A script without spaces gives its pairs of letters, and Chinese also single ones."""
    if text.isascii():
        return {*_ASCII_WORD.findall(text.lower())}
    pieces = (text[first : first + NORMALISED_LETTERS] for first in range(0, len(text), NORMALISED_LETTERS))
    text = "".join(unicodedata.normalize("NFKC", piece) for piece in pieces).casefold().replace("’", "'")
    found = {*_WORD.findall(_UNSPACED_RUN.sub(" ", text)), *_HAN_LETTER.findall(text)}
    for run in _UNSPACED_RUN.findall(text):
        found.update(map("".join, itertools.pairwise(run)))
    return found


def _sample(counts: Mapping[Any, int]) -> list[str]:
    """It does not depend on the order of the rows."""
    texts = sorted(label for label, count in counts.items() if count and isinstance(label, str))
    return texts[:: 1 + len(texts) // SAMPLED_TEXTS]


def are_unrepeated(counts: Mapping[Any, int]) -> bool:
    """Whether most rows have a value of their own, given each value's rows."""
    return 2 * sum(count == 1 for count in counts.values()) > sum(counts.values())


def is_free_text(counts: Mapping[Any, int]) -> bool:
    if len(counts) < FEWEST_TEXTS or len(texts := _sample(counts)) < FEWEST_TEXTS:
        return False
    joined = " ".join(text[:200] for text in texts)
    n_words = len(joined.split()) + sum(len(run) // 2 for run in _UNSPACED_RUN.findall(joined))
    if are_unrepeated(counts):
        return n_words >= SHORT_WORDS * len(texts)
    return len(counts) > MANY_TEXTS and n_words >= LONG_WORDS * len(texts)


def choose_words(counts: Mapping[Any, int], most: int) -> list[str]:
    """The words that the most rows hold. The target plays no part, so validation stays honest."""
    texts, rows = _sample(counts), Counter[str]()
    for text in texts:
        words = words_of(text)
        rows.update(words if counts[text] == 1 else dict.fromkeys(words, counts[text]))
    n_rows = sum(counts[text] for text in texts)
    least = min(FEWEST_ROWS, max(2, n_rows // 20))
    usable = (word for word, n in rows.items() if least <= n < n_rows and len(word) <= LONGEST_WORD)
    return sorted(usable, key=lambda word: (-rows[word], word))[:most]


def find_words(column: Labels, features: dict[str, int]) -> tuple[Array, CompressedMatrix]:
    """Each row's number of distinct words, and a 1 in the feature of each that is known. A missing text has none."""
    sizes, found = [], []
    for label in column.labels:
        words = words_of(str(label))
        sizes.append(len(words))
        found.append(sorted(map(features.__getitem__, features.keys() & words)))
    indices = np.fromiter(itertools.chain.from_iterable(found), np.int32)
    lines = CompressedMatrix(as_starts([*map(len, found), 0]), indices, np.ones(len(indices), np.float32))
    codes = column.codes.astype(np.intp) % (len(found) + 1)
    return np.array([*sizes, np.nan], np.float32)[codes], take_major(lines, codes)
