"""Building a self-contained HTML page. Every string is escaped, unless it is `Html`."""

import base64
import html
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from hmfseg import __version__
from hmfseg.arrays import Array
from hmfseg.batch.provenance import Provenance
from hmfseg.classes import Colour
from hmfseg.io.atomic import replacing
from hmfseg.reports.text import counted, printable

_VOID = "input", "meta"  # elements with no end tag
_HEAD_BYTES = 512  # which hold the title
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2127; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: .3rem; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .4rem; }
h3 { font-size: 1rem; margin: 1.4rem 0 .4rem; }
p, h3, li { overflow-wrap: anywhere; }
footer, figcaption, .quiet { color: #5a6470; }
footer { margin-top: 3rem; font-size: .85rem; }
footer p { margin: .3rem 0; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; user-select: all; background: #f3f5f7;
      padding: .6rem .8rem; max-height: 9rem; overflow-y: auto; font-size: .85rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #e1e5ea; }
th:first-child, td:first-child { text-align: left; }
.headline { display: flex; flex-wrap: wrap; gap: .5rem 3rem; margin: 1.2rem 0; }
.headline b { display: block; font-size: 2rem; line-height: 1.1; }
.swatch { display: inline-block; width: .8em; height: .8em; margin-right: .45em;
          border: 1px solid #0004; }
.key > span { display: inline-block; margin-right: 1.2rem; }
.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)); gap: .6rem; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)); gap: 0 2rem; }
.plots figcaption { font-size: .85rem; }
svg { display: block; width: 100%; height: auto; }
figure { margin: 0; }
img { max-width: 100%; }
.row img { width: 100%; display: block; outline: 1px solid #e1e5ea; }
"""


class Html(str):
    """Markup that is safe as it stands."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Make an element. Write `class_` for the attribute `class`."""
    listed = "".join(f' {key.rstrip("_")}="{_text(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, Html) else _text(child) for child in children)
    return Html(f"<{name}{listed}>" + ("" if name in _VOID else f"{inside}</{name}>"))


def _text(value: object) -> str:
    return html.escape(printable(value))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    """Make a table, in which a cell is text, markup, or a whole `td` element."""

    def cell(content: object) -> Html:
        is_whole = isinstance(content, Html) and content.startswith("<td")
        return Html(content) if is_whole else tag("td", content)

    head = tag("thead", tag("tr", *(tag("th", heading) for heading in header)))
    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scroll")


def figure(picture: bytes | Array, caption: str, image_format: str = "png") -> Html:
    """Embed a picture, from a file's bytes or from (rows, columns, 3) uint8 pixels."""
    if not isinstance(picture, bytes):
        from PIL import Image

        file = io.BytesIO()
        Image.fromarray(picture).save(file, image_format)
        picture = file.getvalue()
    return tag("figure", embedded(picture, caption, image_format), tag("figcaption", caption))


def embedded(picture: bytes, text: str, image_format: str, is_lazy: bool = False) -> Html:
    """Make an image of a file's bytes. A lazy one is decoded only when it comes into view."""
    source = f"data:image/{image_format};base64,{base64.b64encode(picture).decode()}"
    loading = ' loading="lazy"' * is_lazy
    return Html(f'<img src="{source}" alt="{_text(text)}"{loading}>')


def headline(figures: Mapping[str, str]) -> Html:
    """Show a few figures in large type, each over its name."""
    each = (tag("div", tag("b", value), name) for name, value in figures.items())
    return tag("div", *each, class_="headline")


def swatch(name: str, colour: Colour) -> Html:
    """Show a name with its colour."""
    return tag("span", tag("span", class_="swatch", style=f"background: rgb{colour}"), name)


def write_page(
    path: Path, title: str, provenance: Provenance, *body: Html, style: str = ""
) -> None:
    """Write a whole page, with its style inside it and its provenance at its foot."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Html(_STYLE + style)),
    )
    content = tag("body", tag("h1", title), *body, tag("footer", *_footer(provenance)))
    with replacing(path) as temporary:
        temporary.write_text(f"<!doctype html>\n{tag('html', head, content, lang='en')}\n", "utf-8")


def _footer(provenance: Provenance) -> Iterator[Html]:
    for model in provenance.models:
        yield tag("p", f"Model {model.name}, SHA-256 {model.digest}")
    if unknown := provenance.unknown_maps:
        yield tag("p", f"The model of {counted(unknown, 'label map')} is not known.")
    yield tag("p", f"Made by hmfseg {__version__}")
    if provenance.command:
        yield tag("pre", provenance.command)


def has_title(path: Path, title: str) -> bool:
    """Tell whether a file starts as `write_page` starts a page of this title."""
    with path.open("rb") as file:
        return f"{tag('title', title)}<style>{_STYLE[:40]}".encode() in file.read(_HEAD_BYTES)
