"""HTML in which every string is escaped unless this module made it."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files

from phasescope.report.columns import Cell, Column, Table
from phasescope.report.wording import SIMULATED, SIMULATED_MEANING, TERMS

# Even text that slipped through unescaped could run nothing and fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Html(str):
    """Text that is already markup."""

    __slots__ = ()


Content = str | None | Iterable["Content"]


def tag(selector: str, *content: Content, **attributes: str | float | None) -> Html:
    """`selector` is a name with classes, as in "p.note". An attribute's underscores become hyphens."""
    name, *classes = selector.split(".")
    named = {"class": " ".join(filter(None, classes)) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in named.items() if value is not None
    )
    return Html(f"<{name}{written}>{_joined(content)}</{name}>")


def tag_unless_empty(selector: str, *content: Content) -> Html:
    body = Html(_joined(content))
    return body and tag(selector, body)


def document(title: str, header: Content, *sections: Content, method: str = "") -> str:
    glossary = tag("dl", (tag("div", tag("dt", term), tag("dd", meaning)) for term, meaning in TERMS.items()))
    main = tag("main", tag("header", header), sections, tag("footer", glossary, tag_unless_empty("p", method)))
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n<link rel="icon" href="data:,">\n'
        f"{tag('title', title)}\n<style>\n{style}</style></head>\n<body>{main}</body></html>\n"
    )


def masthead(kind: str, aside: str) -> Html:
    brand = tag("span.brand", tag("b.prefill", "phase"), tag("b.decode", "scope"), f" {kind}")
    return tag("div.masthead", brand, tag("span", aside))


def section(title: str, gloss: str, *content: Content) -> Html | None:
    """None if it would be empty."""
    body = Html(_joined(content))
    if not body:
        return None
    return tag("section", tag("h2", title), tag_unless_empty("p.gloss", gloss), body)


def notice(tone: str, title: str, *content: Content) -> Html:
    return tag(f"div.notice.{tone}", tag("b", title), tag("div", *content))


def simulated_notice() -> Html:
    return notice("caution", SIMULATED, f"{SIMULATED_MEANING.capitalize()}.")


def bullets(texts: Iterable[str]) -> Html:
    return tag_unless_empty("ul", (tag("li", text) for text in texts))


def cards(figures: Iterable[Html | None]) -> Html:
    drawn = [tag("div.card", each) for each in figures if each]
    return tag_unless_empty(f"div.cards.of{len(drawn)}", drawn)


def tile(ink: str, name: str, text: str, note: str) -> Html:
    amount, _, unit = text.partition(" ")
    return tag(f"div.tile.{ink}", tag("span", name), tag("b", amount, tag("small", f" {unit}")), tag("span", note))


def html_table(table: Table) -> Html:
    return tag("div.card", table_with_notes(table))


def table_with_notes(table: Table) -> Content:
    first_in_a_group = {id(columns[0]) for group, columns in table.groups() if group}

    def cell(each: Cell, column: Column) -> Html:
        classes = [each.tone, "words" * column.words, "opens" * (id(column) in first_in_a_group)]
        bar = None
        if each.bar is not None:
            bar = tag("span.gauge", tag(f"i.{column.phase}", style=f"width:{each.bar:.1%}"))
        return tag(f"td.{'.'.join(classes)}", each.text, tag_unless_empty("sup", each.mark), bar, title=each.in_full)

    def title(column: Column) -> Html:
        gauged = any(each.bar is not None for each in column.cells)
        return tag(f"th.{'words' * column.words}", column.title, tag("span.gauge") if gauged else None, scope="col")

    groups = [tag("th", tag_unless_empty("span", group), colspan=len(columns)) for group, columns in table.groups()]
    titles = map(title, table.columns)
    rows = [tag("tr" if row[0].text else "tr.continued", map(cell, row, table.columns)) for row in table.rows()]
    drawn = tag("table", tag("thead", tag("tr.groups", groups), tag("tr", titles)), tag("tbody", rows))
    notes = [tag("span", note) for note in table.footnotes()]
    return tag("div.scroll", drawn, tabindex=0), tag_unless_empty("p.notes", notes)


def _joined(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return escape(content, quote=False)
    return "".join(map(_joined, content or ()))
