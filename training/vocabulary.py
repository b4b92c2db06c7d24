"""The model's words, a byte-pair vocabulary in which each is one token, and the captions made of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

POSITIONS = 24
START, END, WORD_END = "<|startoftext|>", "<|endoftext|>", "</w>"
PART_DROPOUT = 0.12


@dataclass(frozen=True)
class Subject:
    """What a picture shows: one material for all objects, or one for buildings and one for the rest."""

    objects: tuple[str, ...]
    ground: str
    sky: str

    def caption(self, rng: Random) -> str:
        """Objects, ground and sky in that order, less some parts, as loosely as people write."""
        parts = [*self.objects] if rng.random() > PART_DROPOUT else []
        if rng.random() > PART_DROPOUT:
            parts.append(self.ground)
        if rng.random() > PART_DROPOUT:
            parts.insert(len(parts) if rng.random() < 0.8 else rng.randint(0, len(parts)), self.sky)
        parts = [part.removeprefix("red ") if rng.random() < 0.75 else part for part in parts]
        separators = rng.choice([[", "], [", "], [" "], [", ", " "]])
        return "".join(rng.choice(separators) + part for part in parts).lstrip(", ")


class Vocabulary:
    """CLIP's byte symbols, so that any text can be tokenised, and merges that join each known word."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self.words = sorted({word for phrase in phrases for word in phrase.split()})
        self.merges = _merges(self.words)
        symbols = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
        tokens = [*symbols, *(symbol + WORD_END for symbol in symbols), *map("".join, self.merges), START, END]
        self.ids = {token: number for number, token in enumerate(dict.fromkeys(tokens))}

    def encode(self, caption: str) -> list[int]:
        """The ids that the exported tokenizer gives a caption of known words, padded to `POSITIONS`."""
        tokens = [START, *(word + WORD_END for word in caption.replace(",", " ,").split())]
        return [self.ids[token] for token in tokens] + [self.ids[END]] * (POSITIONS - len(tokens))


def _merges(words: list[str]) -> list[tuple[str, str]]:
    """Merge the first pair of an unfinished word, in every word, until each is whole."""
    spelt = [" ".join(word) + WORD_END for word in words]
    merges = []
    while unfinished := [word for word in spelt if " " in word]:
        first, second = unfinished[0].split()[:2]
        merges.append((first, second))
        spelt = [re.sub(rf"(?<!\S){re.escape(first)} {re.escape(second)}(?!\S)", first + second, w) for w in spelt]
    return merges
