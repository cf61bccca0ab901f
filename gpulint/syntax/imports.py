"""Reads import statements from text, so that following imports needs no parser."""

import re
from functools import lru_cache
from typing import NamedTuple

_STATEMENT = re.compile(r"\s*(?:lazy\s+)?(?:from\b\s*(\.*)\s*([\w.]*?)\s*)?\bimport\b([^;]*)")
_NAME = re.compile(r"([\w.]+|\*)(?:\s+as\s+(\w+))?")
_ROUGH_IMPORT = re.compile(r"import\b[ \t]*(?:\([^()]*\)|(?:.*\\\n)*.*)")
_WORD = re.compile(r"\w+|\*")
_MAX_FROM = 300


class Import(NamedTuple):
    """`from <level dots><module> import <name> as <alias>`; `import module` has no name."""

    level: int
    module: str
    name: str
    alias: str

    @property
    def binds(self) -> str:
        return self.alias or self.name or self.module.partition(".")[0]

    @property
    def dotted(self) -> str:
        return ".".join(filter(None, (self.module, self.name)))


@lru_cache(maxsize=1 << 12)
def read_imports(line: str) -> tuple[Import, ...]:
    """The names that one logical line without comments imports."""
    imports = []
    for statement in line.replace("\\\n", " ").split(";"):
        if match := _STATEMENT.match(statement):
            dots, module, names = match.groups()
            imports += [
                Import(0, name, "", alias)
                if dots is None
                else Import(len(dots), module, name, alias)
                for name, alias in _NAME.findall(names)
            ]
    return tuple(imports)


def import_words(text: str) -> frozenset[str]:
    """The words and stars on the lines of a file's text that have an `import`."""
    words: set[str] = set()
    for match in _ROUGH_IMPORT.finditer(text):
        before = text[max(match.start() - _MAX_FROM, 0) : match.start()].replace("\\\n", " ")
        words.update(_WORD.findall(before.rpartition("\n")[2] + match.group()))
    return frozenset(words)
