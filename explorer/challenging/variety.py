"""What differed among the sites that a search has tried."""

from collections import defaultdict

from explorer.challenging import edits
from explorer.errors import count
from explorer.rulebook.specimens.specimen import Specimen, Supply


class Variety:
    def __init__(self) -> None:
        self._numbers: dict[str, set[int]] = defaultdict(set)
        self._kinds: dict[str, set[object]] = defaultdict(set)
        self._settings: dict[str, set[bytes]] = defaultdict(set)
        self._remarks: set[str] = set()

    def add(self, specimen: Specimen) -> None:
        data = [specimen.leaves[name] for name in edits.data_of(specimen)]
        self._numbers["ranks"].update(leaf.array.ndim for leaf in data)
        self._numbers["sizes"].update(edits.sizes_of(specimen))
        self._numbers["opsets"].add(specimen.opset)
        self._kinds["element type"].update(leaf.array.dtype for leaf in data)
        self._kinds["spelling"].add(tuple(step.op for step in specimen.steps))
        for step in specimen.steps:
            for key, name in step.arguments.items():
                if name in specimen.leaves and specimen.leaves[name].is_setting:
                    self._settings[key].add(specimen.leaves[name].array.tobytes())
        remarks = {
            "free sizes": any(leaf.free for leaf in data),
            "inputs with defaults": any(leaf.supply is Supply.DEFAULT for leaf in specimen.leaves.values()),
            "further readers of inner values": bool(specimen.exposed),
        }
        self._remarks.update(remark for remark, applies in remarks.items() if applies)

    def in_words(self) -> tuple[str, ...]:
        spans = [
            f"{what} {min(seen)} to {max(seen)}" for what, seen in self._numbers.items() if len(seen) > 1
        ]
        kinds = [count(len(seen), what) for what, seen in self._kinds.items() if len(seen) > 1]
        settings = ", ".join(sorted(key for key, seen in self._settings.items() if len(seen) > 1))
        return tuple(filter(None, [*spans, *kinds, settings, *sorted(self._remarks)]))
