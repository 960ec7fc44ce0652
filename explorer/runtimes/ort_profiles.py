"""Reading the time of each node from ONNX Runtime's profile."""

from __future__ import annotations

import json
import re
from collections import Counter

from explorer.runtimes.runtime import NodeTime, least_times

# The text is searched, since older versions do not escape names in their JSON.
_EVENT = '\n{"cat" : '
_NODE = re.compile(r'"dur" :(\d+),.*?"name" :"(.*)_kernel_time","args" : .*"op_name" : "(.*?)"', re.DOTALL)
_END_OF_A_RUN = '"name" :"model_run"'


def node_times(profile: str) -> list[NodeTime]:
    runs: list[Counter[tuple[str, str]]] = [Counter()]
    for event in profile.split(_EVENT):
        if event.startswith('"Node"') and (found := _NODE.search(event)):
            runs[-1][found[2], found[3]] += int(found[1])
        elif event.startswith('"Session"') and _END_OF_A_RUN in event:
            runs.append(Counter())
    times = least_times([{node: micro / 1e6 for node, micro in run.items()} for run in runs[:-1]])
    return [time._replace(name=_unescaped(time.name)) for time in times]


def _unescaped(name: str) -> str:
    try:
        return str(json.loads(f'"{name}"'))
    except ValueError:
        return name
