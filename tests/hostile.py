"""Names that must stay text in every view."""

from explorer.demo import demo_model
from tests.helpers import renamed

NAMES = [
    "say \"hi\" & 'bye'",
    "<img src=x onerror=alert(1)><script>alert(1)</script></textarea>",
    "back\\slash \\N \\G \\l \\",
    "two\nlines\x00\x1b",
    "归一化 層 한국어",
    "n" * 10_000,
    "&amp; &#60; {{ 7 * 7 }} $x^2$ a:b --> ]]>",
    " ",
]


def hostile_model():
    """The demo, in which every node, value, size and the graph itself have such a name."""
    proto = demo_model()
    graph = proto.graph
    names = [item.name for item in (*graph.input, *graph.initializer, *graph.node)] + [
        node.output[0] for node in graph.node
    ]
    proto = renamed(
        proto, {name: NAMES[i % len(NAMES)] + " " * (i // len(NAMES)) for i, name in enumerate(names)}
    )
    proto.graph.name = NAMES[1]
    for info in (*proto.graph.input, *proto.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = NAMES[1]
    return proto
