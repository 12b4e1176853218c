"""Tests the layered graph layout."""

from hypothesis import given
from hypothesis import strategies as st

from cclh.reports.svg import graph_layout


@given(
    st.sets(st.tuples(*[st.sampled_from("abcdefg")] * 2).filter(lambda call: len(set(call)) > 1))
)
def test_layout_graph_keeps_boxes_disjoint_and_in_bounds(calls):
    drawing = graph_layout.layout_graph("abcdefg", sorted(calls))
    corners = list(drawing.corners.values())
    assert drawing.arrows.keys() == calls
    for index, (x, y) in enumerate(corners):
        assert 0 <= x <= drawing.width - graph_layout.BOX_WIDTH
        assert 0 <= y <= drawing.height - graph_layout.BOX_HEIGHT
        assert sum(y == other_y for _, other_y in corners) <= graph_layout.BOXES_PER_ROW
        assert all(
            y != other_y or abs(x - other_x) > graph_layout.BOX_WIDTH
            for other_x, other_y in corners[:index]
        )
