"""Renders the propagation of a fault through a pub-sub graph as a self-contained HTML page."""

import base64
import bisect
import functools
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources

import jinja2
import markupsafe

from cclh.reports import rendering
from cclh.reports.svg import graph_layout

# Guesses. A larger drawing is unreadable and its layout takes minutes.
MAX_NODES, MAX_EDGES = 300, 1500
# Guesses. The sizes are in SVG user units.
_BOX_WIDTH, _BOX_HEIGHT, _ROW_GAP, _MIN_BOXES_PER_ROW = 150, 22, 26, 7

# The state alternates between failing and healthy at these times, starting with failing.
TransitionTimes = Sequence[int]


def render_animation(
    nodes: Mapping[str, TransitionTimes],
    edges: Mapping[tuple[str, str], TransitionTimes],
    causes: Mapping[str, str],
    faults: Sequence[tuple[str, int, str]],
    stop: int,
) -> str:
    """Return the HTML page. `faults` holds (node name, injection time, kind) tuples.

    Without JavaScript, the page shows the time with the most failing nodes.
    """
    arrows = [edge for edge in edges if edge[0] != edge[1]]
    sizes = graph_layout.LayoutSizes(
        _BOX_WIDTH, _BOX_HEIGHT, _ROW_GAP, max(_MIN_BOXES_PER_ROW, math.isqrt(len(nodes)))
    )
    changes: Counter[int] = Counter({0: 0})
    for transitions in nodes.values():
        changes.update(transitions[::2])
        changes.subtract(transitions[1::2])
    change_times = sorted(changes)
    counts = dict(
        zip(change_times, itertools.accumulate(changes[time] for time in change_times), strict=True)
    )
    peak_time = max(counts, key=counts.__getitem__)
    script = (resources.files(__package__) / "templates" / "animation.js").read_text("utf-8")
    return _load_template().render(
        drawing=graph_layout.layout_graph(list(nodes), arrows, sizes),
        sizes=sizes,
        nodes=nodes,
        edges={arrow: edges[arrow] for arrow in arrows},
        affected=sorted((nodes[name][0], name, causes[name]) for name in causes),
        faults=faults,
        injected={name: time for name, time, _ in reversed(faults)},
        stop=stop,
        counts=counts,
        peak_time=peak_time,
        is_failing=lambda transitions: bisect.bisect_right(transitions, peak_time) % 2,
        script=markupsafe.Markup(script),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@functools.cache
def _load_template() -> jinja2.Template:
    """Load the page in the reports' environment, which provides escaping and the style sheet."""
    environment = rendering.get_environment("html")
    return jinja2.PackageLoader(__package__).load(
        environment, "animation.html.j2", environment.make_globals(None)
    )
