"""Lines of inked text, and tables of them. Nothing here is markup, so foreign text cannot become any."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

Target = str | int  # what a click does: press this key, or select this level

# What comes before "or" or "but" may be untrue by itself.
_CLAUSE_END = re.compile(r"[.,:;] (?!or |but |$)")


GAP = 2


class Text(NamedTuple):
    text: str
    ink: str = "text"  # a class of the stylesheet
    target: Target | None = None


Line = list[Text]


def width_of(line: Line) -> int:
    return sum(cell_len(span.text) for span in line)


def joined(parts: Iterable[Line], gap: str = "  ") -> Line:
    line: Line = []
    for part in filter(None, parts):
        if line:
            line.append(Text(gap, "faint"))
        line += part
    return line


def shortened(line: Line, width: int) -> Line:
    if width_of(line) <= width:
        return line
    if width <= 0:
        return []
    kept: Line = []
    room = width - 1
    for span in line:
        if cell_len(span.text) > room:
            return [*kept, span._replace(text=set_cell_size(span.text, room).rstrip() + "…")]
        kept.append(span)
        room -= cell_len(span.text)
    return kept


def first_fit(width: int, *wordings: Line) -> Line:
    """The first wording that fits, or the last one cut short."""
    return next((line for line in wordings if width_of(line) <= width), None) or shortened(wordings[-1], width)


def leading(width: int, parts: Iterable[Line], gap: str = "  ") -> Line:
    """As many whole parts as fit, from the first on."""
    line: Line = []
    for part in parts:
        longer = joined([line, part], gap)
        if width_of(longer) > width:
            break
        line = longer
    return line


def apart(left: Line, right: Line, width: int) -> Line:
    """One at each end of a row. The left one gives way."""
    left = shortened(left, width - width_of(right) - bool(right))
    return [*left, Text(" " * (width - width_of(left) - width_of(right))), *right]


def padded(line: Line, width: int, *, right: bool = False) -> Line:
    space = Text(" " * (width - width_of(line)))
    return [space, *line] if right else [*line, space]


def wrapped(line: Line, width: int, *, label: Line | None = None, most: int | None = None) -> list[Line]:
    """Broken at spaces, and hanging beside its label."""
    indent = width_of(label or [])
    room = max(width - indent, 2)
    lines: list[Line] = [[]]
    used = 0
    for span in line:
        for word in re.findall(r"\S+ *| +", span.text):
            pieces = [word] if cell_len(word.rstrip()) <= room else chop_cells(word, room)
            for piece in pieces:
                if used and used + cell_len(piece.rstrip()) > room:
                    lines.append([])
                    used = 0
                if used or piece.strip():
                    lines[-1].append(span._replace(text=piece))
                    used += cell_len(piece)
    if most is not None and len(lines) > most:
        lines[most - 1 :] = [shortened([span for rest in lines[most - 1 :] for span in rest], room)]
    for row in filter(None, lines):
        row[-1] = row[-1]._replace(text=row[-1].text.rstrip())
    return [[*(label or []), *lines[0]], *([Text(" " * indent), *row] for row in lines[1:])]


def in_whole_clauses(line: Line, width: int, rows: int) -> list[Line]:
    """As much of a sentence as fits, so that it never ends in the middle of a thought. It may be nothing."""
    wordings = [line]
    for index, span in reversed(list(enumerate(line))):
        for end in reversed(list(_CLAUSE_END.finditer(span.text))):
            wordings.append([*line[:index], span._replace(text=span.text[: end.start()] + ".")])
    fitting = (lines for wording in wordings if len(lines := wrapped(wording, width)) <= rows)
    return next(fitting, [])


def spaced(*sections: list[Line]) -> list[Line]:
    return [line for section in sections if section for line in ([], *section)][1:]


def definitions(meanings: Iterable[tuple[Text, str]], width: int, indent: int) -> list[Line]:
    """Each hangs beside its term."""
    return [line for term, text in meanings for line in wrapped([Text(text)], width, label=padded([term], indent))]


def side_by_side(left: list[Line], right: list[Line], left_width: int) -> list[Line]:
    rows = max(len(left), len(right))
    left, right = (lines + [[]] * (rows - len(lines)) for lines in (left, right))
    return [padded(one, left_width) + other for one, other in zip(left, right, strict=True)]


def stacked(parts: Sequence[tuple[Text, float]], width: int) -> Line:
    """A bar of that width, in which each glyph runs for its share of the amounts."""
    total = sum(amount for _, amount in parts) or 1
    bar = []
    passed = 0.0
    drawn = 0
    for glyph, amount in parts:
        passed += amount
        cells = round(width * passed / total) - drawn
        bar.append(Text(glyph.text * cells, glyph.ink))
        drawn += cells
    return bar


class TextColumn(NamedTuple):
    title: str
    cells: Sequence[Line]
    priority: int = 0  # the highest goes first when room is short
    ink: str = "muted"
    left: bool = False

    @property
    def width(self) -> int:
        return max([len(self.title), *map(width_of, self.cells)])


def table(columns: Sequence[TextColumn], width: int) -> list[Line]:
    """The heading, then a line for each row. An empty column is left out, as are the least needed of too many."""
    sized = [(column, column.width) for column in columns if any(column.cells)]
    while len(sized) > 1 and sum(size + GAP for _, size in sized) - GAP > width:
        sized.remove(max(reversed(sized), key=lambda pair: pair[0].priority))
    cells = []
    for column, size in sized:
        lines = [[Text(column.title, column.ink)], *column.cells]
        cells.append([padded(line, size, right=not column.left) for line in lines])
    return [joined(row, " " * GAP) for row in zip(*cells, strict=True)]
