"""Lays out a small directed graph in rows, callers above callees (Sugiyama's method)."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx

# Lengths are in SVG user units. All values are guesses.
BOX_WIDTH, BOX_HEIGHT = 164, 48
_ROW_GAP, _BOX_GAP, _MARGIN = 42, 20, 14
BOXES_PER_ROW = 5
_SWEEP_COUNT = 8
_DUMMY_WIDTH = 12
_UPWARD_EDGE_OFFSET = 18  # separates an upward edge from a downward one between the same boxes
_STRAIGHT_END_LENGTH = 8

Point = tuple[float, float]
# A box's name, or a dummy vertex (tail, head, row index) where an edge crosses a row.
_Slot = str | tuple[str, str, int]


@dataclass(frozen=True)
class LayoutSizes:
    """The dimensions of a layout, in SVG user units."""

    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT
    row_gap: int = _ROW_GAP
    boxes_per_row: int = BOXES_PER_ROW


_DEFAULT_SIZES = LayoutSizes()


@dataclass(frozen=True)
class GraphLayout:
    """A computed layout, in SVG user units."""

    width: float
    height: float
    corners: dict[str, Point]  # each box's top left
    arrows: dict[tuple[str, str], str]  # SVG paths


def layout_graph(
    names: Sequence[str], edges: Sequence[tuple[str, str]], sizes: LayoutSizes = _DEFAULT_SIZES
) -> GraphLayout:
    """Lay out one box per entry of `names`, and one arrow per (tail, head) in `edges`.

    Where edges form a cycle, the earlier ones point down.
    """
    acyclic_graph = nx.DiGraph()
    for tail, head in edges:
        acyclic_graph.add_nodes_from((tail, head))
        acyclic_graph.add_edge(
            *((head, tail) if nx.has_path(acyclic_graph, head, tail) else (tail, head))
        )
    topological_order = [
        name for row in nx.topological_generations(acyclic_graph) for name in sorted(row)
    ]
    acyclic_graph.add_nodes_from(names)
    rows: list[list[_Slot]] = [[] for _ in names]
    depth: dict[str, int] = {}
    for name in dict.fromkeys([*topological_order, *names]):
        min_row_index = max(
            (depth[predecessor] + 1 for predecessor in acyclic_graph.predecessors(name)), default=0
        )
        depth[name] = next(
            row_index
            for row_index in itertools.count(min_row_index)
            if len(rows[row_index]) < sizes.boxes_per_row
        )
        rows[depth[name]].append(name)

    slot_graph = nx.Graph()
    routes: dict[tuple[str, str], list[_Slot]] = {}
    for edge in edges:
        upper, lower = sorted(edge, key=depth.__getitem__)
        dummies = [(*edge, row_index) for row_index in range(depth[upper] + 1, depth[lower])]
        for dummy in dummies:
            rows[dummy[2]].append(dummy)
        routes[edge] = [upper, *dummies, lower]
        nx.add_path(slot_graph, routes[edge])

    centers = _compute_centers([row for row in rows if row], slot_graph, sizes)
    left = min(centers.values(), default=0) - sizes.box_width / 2 - _MARGIN
    points = {
        slot: (
            round(centers[slot] - left),
            _MARGIN + row_index * (sizes.box_height + sizes.row_gap),
        )
        for row_index, row in enumerate(rows)
        for slot in row
    }
    return GraphLayout(
        max((x for x, _ in points.values()), default=0) + sizes.box_width / 2 + _MARGIN,
        max((y for _, y in points.values()), default=0) + sizes.box_height + _MARGIN,
        {name: (points[name][0] - sizes.box_width / 2, points[name][1]) for name in names},
        {
            edge: _format_edge_path(
                [points[slot] for slot in route], sizes, upward=route[0] != edge[0]
            )
            for edge, route in routes.items()
        },
    )


def _compute_centers(
    rows: list[list[_Slot]], slot_graph: nx.Graph, sizes: LayoutSizes
) -> dict[_Slot, float]:
    """Sort each row in place by the barycenter heuristic, and return each slot's center x."""
    centers: dict[_Slot, float] = {slot: 0 for row in rows for slot in row}
    for sweep in range(_SWEEP_COUNT):
        for row in reversed(rows) if sweep % 2 else rows:
            barycenters = {
                slot: statistics.fmean(centers[neighbor] for neighbor in slot_graph[slot])
                if slot in slot_graph
                else math.inf
                for slot in row
            }
            row.sort(key=barycenters.__getitem__)
            widths = [
                sizes.box_width + _BOX_GAP if isinstance(slot, str) else _DUMMY_WIDTH
                for slot in row
            ]
            packed_centers = [
                end - width / 2
                for end, width in zip(itertools.accumulate(widths), widths, strict=True)
            ]
            displacements = [
                barycenters[slot] - x
                for slot, x in zip(row, packed_centers, strict=True)
                if slot in slot_graph
            ]
            shift = (
                statistics.fmean(displacements)
                if displacements
                else min(centers.values()) - packed_centers[0]
            )
            centers.update(zip(row, (x + shift for x in packed_centers), strict=True))
    return centers


def _format_edge_path(tops: Sequence[Point], sizes: LayoutSizes, *, upward: bool) -> str:
    """Return the SVG path of an edge through the slots whose top centers are `tops`.

    The path runs from the bottom of the first slot to the top of the last, or in reverse if
    `upward`.
    """
    points = [(x, y + y_offset) for x, y in tops for y_offset in (0, sizes.box_height)][1:-1]
    if upward:
        points = [(x + _UPWARD_EDGE_OFFSET, y) for x, y in reversed(points)]
    # End with a straight segment, so that the arrowhead is vertical.
    straight_length = -_STRAIGHT_END_LENGTH if upward else _STRAIGHT_END_LENGTH
    points[-1] = points[-1][0], points[-1][1] - straight_length
    curves = (
        f"C{x0} {(y0 + y1) / 2} {x1} {(y0 + y1) / 2} {x1} {y1}"
        for (x0, y0), (x1, y1) in itertools.pairwise(points)
    )
    return f"M{points[0][0]} {points[0][1]}{''.join(curves)}v{straight_length / 2}"
