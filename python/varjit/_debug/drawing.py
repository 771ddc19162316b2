"""Draws a graph whose nodes are rows of a list, as `git log --graph` does.

A value runs down a track from the row that makes it to the last row that uses it. So a graph of any
shape takes a height in proportion to its size, and leaves the rows' text to the browser.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from varjit._debug.page import Markup, tag

ROW_HEIGHT = 22
_MARGIN = 14
_WIDEST_TRACK = 14
_MOST_WIDTH = 220


@dataclass(frozen=True)
class Dot:
    row: int
    group: int  # an edge between two groups goes through memory
    sources: tuple[int, ...]  # the places of earlier dots
    is_stored: bool


def _tracks(dots: Sequence[Dot]) -> list[int]:
    last_use = {source: n for n, dot in enumerate(dots) for source in dot.sources}
    tracks: list[int] = []
    free = list(range(len(dots)))
    for n, dot in enumerate(dots):
        for source in dot.sources:
            if last_use[source] == n:
                heapq.heappush(free, tracks[source])
        tracks.append(heapq.heappop(free) if n in last_use else free[0])
    return tracks


def draw(dots: Sequence[Dot], rows: int) -> tuple[Markup, int]:
    """An SVG element to lay over the rows, and its width."""
    tracks = _tracks(dots)
    pitch = min(_WIDEST_TRACK, _MOST_WIDTH / (1 + max(tracks, default=0)))
    xs = [round(_MARGIN + track * pitch, 1) for track in tracks]
    ys = [dot.row * ROW_HEIGHT + ROW_HEIGHT // 2 for dot in dots]
    paths: dict[str, list[str]] = {"memory": [], "fused": []}
    for dot, x, y in zip(dots, xs, ys, strict=True):
        for n in dot.sources:
            kind = "fused" if dots[n].group == dot.group else "memory"
            paths[kind].append(f"M{xs[n]} {ys[n]}V{y - ROW_HEIGHT // 2}Q{xs[n]} {y} {x} {y}")
    edges = (tag(f"path.{kind}", d="".join(steps)) for kind, steps in paths.items())
    circles = (
        tag("circle.memory" if dot.is_stored else "circle.fused", cx=x, cy=y, r=4)
        for dot, x, y in zip(dots, xs, ys, strict=True)
    )
    width = round(max(xs, default=_MARGIN) + _MARGIN)
    return tag("svg", *edges, *circles, width=width, height=rows * ROW_HEIGHT), width
