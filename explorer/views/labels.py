"""Short names for a list of sites: of each name, the part that tells it from the others."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import chain, takewhile

Folders = tuple[str, ...]

_FITS = 24  # Characters of a row in a narrow list.


@lru_cache(maxsize=64)
def distinct_parts(names: tuple[str, ...]) -> list[str]:
    """Names are read as paths. Only the folders at which the paths fork are kept."""
    if max(map(len, names), default=0) <= _FITS:
        return list(names)
    paths = [tuple(filter(None, name.split("/"))) or (name,) for name in names]
    children: dict[Folders, set[str]] = defaultdict(set)
    for path in paths:
        for depth, folder in enumerate(path):
            children[path[:depth]].add(folder)
    labels = []
    for path in paths:
        forks = tuple(folder for depth, folder in enumerate(path) if len(children[path[:depth]]) > 1)
        labels.append(forks or path)
    return _without_shared_words([" / ".join(label) for label in _without_needless_starts(labels)])


def pattern_of_label(label: str) -> re.Pattern[str]:
    """Finds the names that one of `distinct_parts` can stand for. A user may type it into the filter."""
    first, *rest = map(re.escape, label.removeprefix("…").removesuffix(" /").split(" / "))
    return re.compile(first + "".join(f"(?>.*?/{part})" for part in rest))  # Atomic, so it never backtracks.


def _without_shared_words(labels: list[str]) -> list[str]:
    """Long names without folders, such as `node_scaled_dot_product_attention_2`, keep the last word that all share."""
    words = [label.split("_") for label in labels]
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))))
    if len(labels) == 1 or shared < 2 or max(map(len, labels)) <= _FITS:
        return labels
    return ["…" + "_".join(each[shared - 1 :]) for each in words]


def _without_needless_starts(labels: list[Folders]) -> list[Folders]:
    """Drop a first folder that most labels share, such as `encoder`, while that keeps them apart."""
    while True:
        first, sharing = Counter(label[0] for label in labels).most_common(1)[0]
        shorter = [label[1:] if label[0] == first else label for label in labels]
        is_common = 3 * sharing > 2 * len(labels) and len(set(labels)) > 1
        if not is_common or not all(shorter) or len(set(shorter)) < len(set(labels)):
            return labels
        labels = shorter


@lru_cache(maxsize=4)
def shortened_kinds(names: tuple[str, ...]) -> dict[str, str]:
    """Kinds of change are named `A, B, C → D`. Of a long side, the operators stay that the fewest kinds have."""
    sides = {name: [side.split(", ") for side in name.split(" → ")] for name in names}
    kinds_with = Counter(op for each in sides.values() for op in {_operator(word) for word in chain(*each)})
    short = {name: " → ".join(_rarest(side, kinds_with) for side in sides[name]) for name in names}
    uses = Counter(short.values())
    return {name: text if uses[text] == 1 else name for name, text in short.items()}


def _operator(word: str) -> str:
    return word.partition(" ×")[0]


def _rarest(words: list[str], kinds_with: Counter[str]) -> str:
    """The last operator makes the result, so it always stays. So does the rarest of the others."""
    *others, last = words
    kept = [last]
    for word in sorted(others, key=lambda word: kinds_with[_operator(word)]):
        if len(kept) == 1 or len(", ".join([*kept, word])) <= _FITS:
            kept.append(word)
    text = ", ".join(word for word in words if word in kept)
    return text if len(kept) == len(words) else f"… {text}"
