"""Which outer variables a statement reads, binds and changes, from its syntax alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import libcst as cst

from gpulint.syntax.walk import children, dotted_name, target_names

CHANGING_METHODS = frozenset(
    {
        *("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop"),
        *("popitem", "popleft", "remove", "discard", "clear", "sort", "reverse", "shuffle"),
        *("fit", "fit_transform", "partial_fit", "add_argument", "add_argument_group"),
        *("add_tokens", "add_special_tokens", "load_state_dict", "read", "readline"),
    }
)
_COMPREHENSIONS = {cst.ListComp, cst.SetComp, cst.GeneratorExp, cst.DictComp}
_LITERALS = {cst.SimpleString, cst.Integer, cst.Float}


@dataclass
class Usage:
    """`reads` and `changes` hold paths: a name, or a name and its first attribute or key.

    attributes: every attribute name mentioned. declared: the names in `global` statements.
    later: what the functions defined here do when they are called.
    """

    reads: dict[str, cst.CSTNode] = field(default_factory=dict)
    binds: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    declared: set[str] = field(default_factory=set)
    later: list[Usage] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        return {root_of(path) for path in self.reads}

    def absorb(self, inner: Usage, own: Iterable[str] = ()) -> None:
        """Adds what `inner` does to variables other than its `own`."""
        own = set(own)
        for path, node in inner.reads.items():
            if root_of(path) not in own:
                self.reads.setdefault(path, node)
        self.changes.update(path for path in inner.changes if root_of(path) not in own)
        self.binds |= inner.binds - own
        self.attributes |= inner.attributes
        for deferred in inner.later:
            self.later.append(Usage())
            self.later[-1].absorb(deferred, own)

    def when_called(self) -> Usage:
        """Everything at once: the statement, and calls of what it defines."""
        whole = Usage()
        for part in (self, *(deferred.when_called() for deferred in self.later)):
            whole.absorb(part)
        whole.later = []
        return whole


def root_of(path: str) -> str:
    return path.partition(".")[0]


def usage_of(*nodes: cst.CSTNode | None) -> Usage:
    usage = Usage()
    for node in nodes:
        if node is not None:
            _visit(usage, node)
    return usage


def parameters_of(function: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    return [child for child in children(function.params) if type(child) is cst.Param]


def locals_of(function: cst.FunctionDef | cst.Lambda, body: Usage) -> set[str]:
    return (body.binds - body.declared) | {p.name.value for p in parameters_of(function)}


def _visit(usage: Usage, node: cst.CSTNode) -> None:
    if type(node) is cst.Name:
        usage.reads.setdefault(node.value, node)
    elif type(node) is cst.Attribute:
        usage.attributes.add(node.attr.value)
        if type(node.value) is cst.Name:
            usage.reads.setdefault(dotted_name(node), node.value)
        else:
            _visit(usage, node.value)
    elif type(node) is cst.Subscript and (path := _keyed(node)):
        usage.reads.setdefault(path, node.value)
    elif type(node) is cst.Call:
        _call(usage, node)
    elif type(node) is cst.FunctionDef or type(node) is cst.Lambda:
        _function(usage, node)
    elif type(node) is cst.ClassDef:
        usage.absorb(usage_of(*node.decorators, *(a.value for a in (*node.bases, *node.keywords))))
        body = usage_of(node.body)
        body.binds.clear()
        usage.absorb(body)
        usage.binds.add(node.name.value)
    elif type(node) in _COMPREHENSIONS:
        clause: cst.CompFor = node.for_in  # type: ignore[attr-defined]
        usage.absorb(usage_of(*children(node)), comprehension_targets(clause))
        _visit(usage, clause.iter)
    elif type(node) not in _LITERALS:
        _other(usage, node)


def _other(usage: Usage, node: cst.CSTNode) -> None:
    target: cst.CSTNode | None = None
    if type(node) is cst.Import or type(node) is cst.ImportFrom:
        for alias in () if isinstance(node.names, cst.ImportStar) else node.names:
            usage.binds.add(alias.evaluated_alias or root_of(dotted_name(alias.name)))
        return
    if type(node) is cst.Global or type(node) is cst.Nonlocal:
        usage.declared.update(item.name.value for item in node.names)
        return
    if type(node) is cst.AsName:
        target = node.name
    elif type(node) is cst.AugAssign:
        usage.changes.update(_path(node.target))
        usage.binds.update(target_names(node.target))
    else:
        target = getattr(node, "target", None)
    for child in children(node):
        _store(usage, child) if child is target else _visit(usage, child)


def _store(usage: Usage, target: cst.CSTNode) -> None:
    if type(target) is cst.Name:
        usage.binds.add(target.value)
    elif type(target) is cst.Tuple or type(target) is cst.List:
        for element in target.elements:
            _store(usage, element.value)
    else:
        usage.changes.update(_path(target))
        _visit(usage, target)


def _call(usage: Usage, node: cst.Call) -> None:
    callee = node.func
    _visit(usage, callee)
    if type(callee) is cst.Attribute:
        method = callee.attr.value
        if method in CHANGING_METHODS or (method.endswith("_") and not method.endswith("__")):
            usage.changes.update(_path(callee.value))
    elif dotted_name(callee) == "len" and node.args and dotted_name(node.args[0].value) == "self":
        usage.attributes.add("__len__")
    for argument in node.args:
        _visit(usage, argument.value)


def _function(usage: Usage, node: cst.FunctionDef | cst.Lambda) -> None:
    for parameter in parameters_of(node):
        usage.absorb(usage_of(parameter.default, parameter.annotation))
    if type(node) is cst.FunctionDef:
        usage.absorb(usage_of(*node.decorators, node.returns))
        usage.binds.add(node.name.value)
    body = usage_of(node.body)
    usage.later.append(Usage())
    usage.later[-1].absorb(body, locals_of(node, body))


def comprehension_targets(clause: cst.CompFor | None) -> list[str]:
    return (
        [*target_names(clause.target), *comprehension_targets(clause.inner_for_in)]
        if clause
        else []
    )


def _keyed(node: cst.Subscript) -> str:
    """`config["size"]` has the path of `config.size`, since many settings objects allow both."""
    key = getattr(node.slice[0].slice, "value", None) if len(node.slice) == 1 else None
    if type(node.value) is cst.Name and type(key) is cst.SimpleString:
        return f"{node.value.value}.{key.raw_value}" if key.raw_value.isidentifier() else ""
    return ""


def _path(node: cst.CSTNode) -> list[str]:
    """The variable, with its first attribute, in which an expression's object lives."""
    while type(node) is cst.Attribute or type(node) is cst.Subscript:
        if type(node) is cst.Attribute and type(node.value) is cst.Name:
            return [dotted_name(node)]
        if type(node) is cst.Subscript and (path := _keyed(node)):
            return [path]
        node = node.value
    return [node.value] if type(node) is cst.Name else []
