"""Finds the rules by scanning their package."""

from __future__ import annotations

import importlib
import pkgutil
from collections import Counter
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

import gpulint_rules

if TYPE_CHECKING:
    from gpulint.ruleset.rule import Rule


@cache
def families() -> tuple[ModuleType, ...]:
    """The family packages. They import nothing, so this does not load LibCST."""
    return tuple(_modules(gpulint_rules))


@cache
def library_words() -> tuple[str, ...]:
    """Python that mentions none of these, and imports no code that does, needs no rule."""
    words = Counter(word for family in families() for word in family.LIBRARIES)
    return tuple(word for word, _ in words.most_common())  # A search ends at the first hit.


@cache
def file_words() -> tuple[str, ...]:
    """JSON, YAML and shell with none of these need no rule."""
    return tuple(word for family in families() for word in getattr(family, "FILE_WORDS", ()))


@cache
def all_rules() -> tuple[type[Rule], ...]:
    """Every rule, in the order of their codes."""
    from gpulint.syntax.loading import load_libcst

    load_libcst()
    from gpulint.ruleset.rule import Rule

    rules: dict[str, type[Rule]] = {}
    for module in (module for family in families() for module in _modules(family)):
        for member in vars(module).values():
            # In Python 3.10 an alias such as `list[int]` passes for an instance of `type`.
            is_rule = isinstance(member, type(Rule)) and Rule in member.__mro__
            if (
                is_rule
                and "code" in vars(member)
                and rules.setdefault(member.code, member) != member
            ):
                raise ValueError(f"two rules have the code {member.code}")
    return tuple(rules[code] for code in sorted(rules))


@cache
def rules_for(language: str) -> tuple[type[Rule], ...]:
    """Those that check the text of such a file."""
    return tuple(rule for rule in all_rules() if language in rule.languages)


def _modules(package: ModuleType) -> list[ModuleType]:
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]
