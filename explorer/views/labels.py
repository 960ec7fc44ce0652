"""Short names for a list of sites: of each name, the part that tells it from the others."""

from collections import Counter, defaultdict
from functools import lru_cache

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
    return [" / ".join(label) for label in _without_needless_starts(labels)]


def _without_needless_starts(labels: list[Folders]) -> list[Folders]:
    """Drop a first folder that most labels share, such as `encoder`, while that keeps them apart."""
    while True:
        first, sharing = Counter(label[0] for label in labels).most_common(1)[0]
        shorter = [label[1:] if label[0] == first else label for label in labels]
        is_common = 3 * sharing > 2 * len(labels) and len(set(labels)) > 1
        if not is_common or not all(shorter) or len(set(shorter)) < len(set(labels)):
            return labels
        labels = shorter


def shortened_kind(name: str) -> str:
    """A kind of change is named `A, B, C → D`. Each side keeps as many operators as fit a narrow list."""
    return " → ".join(map(_first_operators, name.split(" → ")))


def _first_operators(side: str) -> str:
    operators = side.split(", ")
    kept = operators[:1]
    for operator in operators[1:]:
        if len(", ".join([*kept, operator])) > _FITS:
            return ", ".join([*kept, "…"])
        kept.append(operator)
    return side
