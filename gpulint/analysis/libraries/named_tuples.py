"""The classes that `collections.namedtuple` makes."""

from __future__ import annotations

from gpulint.analysis.events import Call
from gpulint.analysis.interpreter.operators import literal
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries.tables import function, method, result
from gpulint.analysis.values import Const, Object, Seq, Value, unknown


@function("collections.namedtuple")
def _define(run: Run, call: Call) -> Value | None:
    try:
        fields = literal(call.argument(1, "field_names"))
    except LookupError:
        return None
    names = fields.replace(",", " ").split() if isinstance(fields, str) else fields
    if not isinstance(names, (list, tuple)):
        return None
    made = result(call, "named tuple class")
    made.writable["_fields"] = Seq("tuple", map(Const, names))
    return made


@method("named tuple class", "__call__")
def _instantiate(run: Run, call: Call) -> Value | None:
    assert type(call.receiver) is Object
    names = literal(call.receiver.attrs["_fields"])
    items = [call.argument(index, name, unknown()) for index, name in enumerate(names)]
    made = result(call, "named tuple")
    made.writable["<elements>"] = Seq("tuple", items)
    for index, (name, item) in enumerate(zip(names, items, strict=True)):
        made.writable[name] = made.writable[index,] = item
    return made
