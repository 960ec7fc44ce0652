import pytest

from explorer import ExplorerError
from explorer.views.options import parse_shapes, parse_shapes_field

TWO = {"ids": [1, 8], "mask": ["batch", 8]}


@pytest.mark.parametrize(
    "text", ["x=1,4,8,8", "x=1, 4, 8, 8", "x=[1, 4, 8, 8]", " x = (1, 4, 8, 8,) ", "x=1,4,8,8,"]
)
def test_one_shape_reads_the_same_in_the_widget_and_on_the_command_line(text):
    assert parse_shapes_field(text) == parse_shapes([text]) == {"x": [1, 4, 8, 8]}


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (" ", {}),
        ("ids=1,8 mask=batch,8", TWO),
        ("ids=1, 8 mask=batch, 8", TWO),
        ("ids=1, 8, mask=batch, 8", TWO),
        ("ids=1,8,mask=batch,8", TWO),
        ("ids = [1, 8], mask = [batch, 8]", TWO),
        ("ids=(1, 8); mask=(batch, 8);", TWO),
        ("rate=[] x=2", {"rate": [], "x": [2]}),
        ("rate= x=2", {"rate": [], "x": [2]}),
        ("input.1=1,n /enc/x:0=2", {"input.1": [1, "n"], "/enc/x:0": [2]}),
        ("my input=1, 2", {"my input": [1, 2]}),
    ],
)
def test_the_widget_reads_several_shapes_in_one_line(text, shapes):
    assert parse_shapes_field(text) == shapes


@pytest.mark.parametrize(
    "text", ["1,4", "x=1 4 8", "x=1,-4", "x=[1, 4.5]", "x=[1, 4", "=1", "x=1,4 8 y=2", "x=1 y"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ExplorerError, match="is no input shape; write it as"):
        parse_shapes_field(text)
