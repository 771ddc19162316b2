"""HTML in which text stays text, and what an object with a report can do with it."""

import html
import os
from abc import ABC, abstractmethod
from importlib.resources import files
from pathlib import Path

# No script runs and nothing is fetched, whatever the page holds.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Markup(str):
    """HTML. Any other str is text, which `tag` escapes."""


def _escaped(text: str) -> str:
    return html.escape(text.encode(errors="backslashreplace").decode())


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """An element. `name` may end in classes, as in "div.row.stored". None omits an attribute."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    listed = "".join(
        f' {key}="{_escaped(str(value))}"' for key, value in attributes.items() if value is not None
    )
    inside = "".join(child if isinstance(child, Markup) else _escaped(child) for child in children)
    return Markup(f"<{name}{listed}>{inside}</{name}>")


def page(title: str, summary: str, *parts: Markup) -> str:
    body = tag("body", tag("h1", title), tag("p", summary), *parts)
    style = Markup(files("varjit._debug").joinpath("report.css").read_text(encoding="utf-8"))
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}{tag('style', style)}</head>{body}</html>\n"
    )


class Reportable(ABC):
    @abstractmethod
    def html(self) -> str: ...

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes `html()` to a file."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        """For notebooks. A frame keeps styles and ids apart, and the base keeps links inside it."""
        inner = self.html().replace("<head>", '<head><base href="about:srcdoc">', 1)
        style = "width: 100%; height: 36em; border: 1px solid #8884; resize: vertical"
        return tag("iframe", srcdoc=inner, sandbox="", style=style, title="varjit report")
