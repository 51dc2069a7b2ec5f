"""Rankings of passages: by words, and several fused into one."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from moorage_server.workspace.content.passages import Passage, terms_of

# BM25's usual constants: how soon repeats stop counting, and how much a passage's length counts against it.
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.75
_FUSION_DAMPING = 60


@dataclass(frozen=True, slots=True)
class Hit:
    path: bytes
    passage: Passage
    score: float


def best_first(hits: Iterable[Hit]) -> list[Hit]:
    return sorted(hits, key=lambda hit: (-hit.score, hit.path, hit.passage.page, hit.passage.first_line))


class WordRanking:
    """BM25. A term in a file's path counts as one more occurrence in each of its passages."""

    def __init__(self, query: str) -> None:
        self.terms = list(dict.fromkeys(terms_of(query)))
        self._passages = 0
        self._total_length = 0
        self._candidates: list[tuple[bytes, Passage, list[int]]] = []

    def add(self, path: bytes, passages: tuple[Passage, ...]) -> None:
        in_path = terms_of(path.decode(errors="replace")) if passages else []
        for passage in passages:
            self._passages += 1
            self._total_length += passage.term_count
            counts = [passage.count(term) + (term in in_path) for term in self.terms]
            if any(counts):
                self._candidates.append((path, passage, counts))

    def hits(self) -> list[Hit]:
        holders = [sum(1 for *_, counts in self._candidates if counts[i]) for i in range(len(self.terms))]
        rarities = [math.log(1 + (self._passages - held + 0.5) / (held + 0.5)) for held in holders]

        def score(passage: Passage, counts: list[int]) -> float:
            relative_length = passage.term_count * self._passages / self._total_length
            damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * relative_length)
            return sum(
                rarity * count * (_SATURATION + 1) / (count + damping)
                for rarity, count in zip(rarities, counts, strict=True)
            )

        return best_first(
            Hit(path, passage, score(passage, counts)) for path, passage, counts in self._candidates
        )


def fuse(*rankings: list[Hit]) -> list[Hit]:
    """Reciprocal rank fusion, which needs no common scale of scores."""
    scores: dict[tuple[bytes, Passage], float] = defaultdict(float)
    for ranking in rankings:
        for rank, hit in enumerate(ranking, 1):
            scores[hit.path, hit.passage] += 1 / (_FUSION_DAMPING + rank)
    return best_first(Hit(path, passage, score) for (path, passage), score in scores.items())
