"""A Jupyter notebook as one program, with the way back to its cells."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from gpulint.findings import Edit, Position, Span
from gpulint.sources.documents import JsonNode, Node, read_json
from gpulint.sources.magics import Magic, first_code, split_cell
from gpulint.sources.source import Source, SourceError

# IPython runs a cell whose lines are all indented. This line, in no cell, makes that Python.
_BLOCK_OPENER = "if 1:\n"
_LINES = re.compile(r".*\n|.+")


class Cell(NamedTuple):
    """A code cell at `start:end` of the text. `body` is None if it holds no Python."""

    number: int
    saved: str
    start: int
    end: int
    body: int | None


class Notebook(Source):
    """`text` is the code cells, each ending in a newline. It is empty for other kernels."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data, self.language = path, data, "notebook"
        file = Source(path, data, "json")
        self.cells: list[Cell] = []
        self.magics: list[Magic] = []
        texts, pythons, at = [], [], 0
        for number, saved in _code_cells(read_json(file).loaded) if file.text.strip() else ():
            text = saved.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n") + "\n"
            code = split_cell(text, at)
            if code.python.startswith((" ", "\t"), first_code(code.python)):
                texts.append(_BLOCK_OPENER)
                pythons.append(_BLOCK_OPENER)
                at += len(_BLOCK_OPENER)
                code = split_cell(text, at)._replace(body=None)
            self.cells.append(Cell(number, saved, at, at + len(text), code.body))
            self.magics += code.magics
            texts.append(text)
            pythons.append(code.python)
            at += len(text)
        self.text = "".join(texts)
        self._python = "".join(pythons)

    @property
    def python(self) -> str:
        return self._python

    @cached_property
    def _file(self) -> Source:
        """Read again if it is needed, because outputs can be far larger than the code."""
        return Source(self.path, self.data, "json")

    @cached_property
    def _root(self) -> JsonNode:
        return read_json(self._file)

    def position(self, offset: int) -> Position:
        if not self.cells:
            return Position(1, 1)
        return self._position_in(self.cells[self._index(offset)], offset)

    def span(self, start: int, end: int) -> Span:
        if not self.cells or end <= start:
            return super().span(start, end)
        last = self.cells[self._index(end - 1)]
        return Span(self.path, self.position(start), self._position_in(last, end))

    def offset(self, position: Position) -> int:
        cell = self._numbered(position.cell)
        if cell is None:
            return super().offset(position)
        row = super().position(cell.start).row + position.row - 1
        return min(super().offset(Position(row, position.column)), cell.end)

    def file_row(self, position: Position) -> int:
        cell = self._numbered(position.cell)
        if cell is None:
            return position.row
        source, row = self._source_node(cell), 1
        for node in source.items or [source]:
            row += str(node.scalar).count("\n")
            if row > position.row:
                break
        return self._file.position(node.start).row

    def edited(self, edits: Iterable[Edit]) -> bytes:
        by_cell: dict[Cell, list[Edit]] = defaultdict(list)
        for edit in edits:
            cell, placed = self._place(edit)
            by_cell[cell].append(placed)
        return self._file.edited([self._rewritten(*pair) for pair in by_cell.items()])

    def _index(self, offset: int) -> int:
        after = bisect_right(self.cells, offset, key=lambda cell: cell.end)
        return min(after, len(self.cells) - 1)

    def _numbered(self, number: int | None) -> Cell | None:
        return next((cell for cell in self.cells if cell.number == number), None)

    def _position_in(self, cell: Cell, offset: int) -> Position:
        row, column, _ = super().position(min(max(offset, cell.start), cell.end - 1))
        return Position(row - super().position(cell.start).row + 1, column, cell.number)

    def _place(self, edit: Edit) -> tuple[Cell, Edit]:
        """The one cell that takes an edit. Lines added between cells join a Python cell."""
        index = self._index(edit.start)
        cell = self.cells[index]
        if edit.start == edit.end and edit.text.endswith("\n") and edit.start <= cell.start:
            before = [(c, c.end) for c in self.cells[:index] if c.body is not None][-1:]
            after = [(c, c.body) for c in self.cells[index:] if c.body is not None][:1]
            continues_block = edit.text.lstrip("\n").startswith((" ", "\t"))
            if not continues_block:
                before = after + before
            if before:
                cell, at = before[0]
                return cell, Edit(at, at, edit.text)
        if edit.start < cell.start or edit.end > cell.end:
            raise SourceError("the fix would reach across cells", self.position(edit.start))
        return cell, edit

    def _rewritten(self, cell: Cell, edits: list[Edit]) -> Edit:
        """An edit of the JSON text. Lines that stay keep their spelling."""
        parts: list[str] = []
        done = cell.start
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += self.text[done:start], text
            done = end
        code = "".join([*parts, self.text[done : cell.end]])
        if not cell.saved.endswith(("\n", "\r")):
            code = code.removesuffix("\n")
        if "\r\n" in cell.saved:
            code = code.replace("\n", "\r\n")
        node, file = self._source_node(cell), self._file.text
        escape = file.isascii()
        if not node.items:
            return Edit(node.start, node.end, json.dumps(code, ensure_ascii=escape))
        spelled = {item.scalar: file[item.start : item.end] for item in node.items}
        first, *others = node.items
        gap = file[node.start + 1 : first.start]
        separator = file[first.end : others[0].start] if others else f",{gap or ' '}"
        lines = _LINES.findall(code)
        literals = [spelled.get(line) or json.dumps(line, ensure_ascii=escape) for line in lines]
        return Edit(first.start, node.items[-1].end, separator.join(literals))

    def _source_node(self, cell: Cell) -> Node:
        return self._root.entries["cells"].value.items[cell.number - 1].entries["source"].value


def _code_cells(notebook: Any) -> list[tuple[int, str]]:
    cells = _member(notebook, "cells")
    if not isinstance(cells, list):
        if _member(notebook, "worksheets") is not None:
            raise SourceError("it is in notebook format 3; open and save it in Jupyter")
        raise SourceError("it is not a notebook: it has no list of cells")
    metadata = _member(notebook, "metadata")
    language = _member(metadata, "language_info", "name") or _member(
        metadata, "kernelspec", "language"
    )
    if "python" not in str(language or "python").lower():
        return []
    found = []
    for number, cell in enumerate(cells, 1):
        if _member(cell, "cell_type") != "code":
            continue
        source = cell.get("source", "")
        lines = source if isinstance(source, list) else [source]
        if not all(isinstance(line, str) for line in lines):
            raise SourceError("the cell's source is not text", Position(1, 1, number))
        editor_language = _member(cell, "metadata", "vscode", "languageId") or "python"
        if any(lines) and (editor_language == "python" or lines[0].startswith("%%")):
            found.append((number, "".join(lines)))
    return found


def _member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
