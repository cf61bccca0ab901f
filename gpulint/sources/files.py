"""The only way that analysis sees the disk, so that every answer knows what it rests on."""

import errno
import json
import os
import stat
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any, Literal, NamedTuple, TypeVar

from gpulint.sources.languages import open_source
from gpulint.sources.source import Source, SourceError

T = TypeVar("T")

MAX_FILE_BYTES = 100_000_000
"""Notebooks with their outputs are the only real sources that come near this."""


class Consulted(NamedTuple):
    """What an answer depends on: a file's content, a folder's listing, or that a path exists.

    A bundle stands for many of those, and its `path` lists them.
    """

    kind: Literal["file", "folder", "path", "bundle"]
    path: str

    @property
    def members(self) -> list["Consulted"]:
        return [Consulted(*each) for each in json.loads(self.path)] if self.kind == "bundle" else []


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:24]


class _Answer:
    __slots__ = ("bundle", "rests_on", "value")

    def __init__(self, value: Any, rests_on: "set[_Answer | Consulted]") -> None:
        self.value = value
        self.rests_on = rests_on
        self.bundle: Consulted | None = None


class Files:
    """Reads files and remembers what was worked out from them. Paths are absolute.

    `overlay` holds contents that win over the disk: standard input, unsaved buffers and
    fixes that are not written yet.
    """

    def __init__(self, overlay: Mapping[str, bytes] | None = None) -> None:
        self.overlay = dict(overlay or {})
        self.weight = 0
        self._states: dict[Consulted, str] = {}
        self._answers: dict[Hashable, _Answer] = {}
        self._trail: set[_Answer | Consulted] = set()

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, once until something that it read changes."""
        answer = self._answers.get(key)
        if answer is None:
            outer, self._trail = self._trail, set()
            try:
                answer = self._answers[key] = _Answer(compute(), self._trail)
            except BaseException:
                outer |= self._trail
                raise
            finally:
                self._trail = outer
        self._trail.add(answer)
        value: T = answer.value
        return value

    def survey(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`remember`, where it reads many files for many programs, which then note one bundle."""
        value = self.remember(key, compute)
        answer = self._answers[key]
        if answer.bundle is None:
            members = sorted(_leaves(answer.rests_on, bundled=False))
            answer.bundle = Consulted("bundle", json.dumps(members))
        return value

    def read(self, path: str) -> bytes:
        """Raises SourceError if the file cannot be read."""
        data = self.overlay.get(path)
        try:
            if data is None:
                info = os.stat(path)
                if not stat.S_ISREG(info.st_mode):  # Reading a pipe or a device may never end.
                    raise OSError(errno.EINVAL, "it is not a regular file")
                if info.st_size > MAX_FILE_BYTES:
                    raise OSError(errno.EFBIG, f"it is over {MAX_FILE_BYTES // 10**6} MB")
                with open(path, "rb") as file:
                    data = file.read()
        except OSError as error:
            self._consult(Consulted("file", path), f"error {error.errno}")
            raise SourceError(error.strerror or str(error)) from error
        self._consult(Consulted("file", path), digest(data))
        return data

    def source(self, path: str) -> Source:
        """Raises SourceError if the file cannot be read or decoded."""

        def load() -> Source:
            source = open_source(path, self.read(path))
            self.weight += len(source.data)
            return source

        return self.remember(("source", path), load)

    def listing(self, folder: str) -> frozenset[str]:
        """The names in a folder; none if it is absent or a file."""

        def load() -> frozenset[str]:
            names = {name for at, name in map(os.path.split, self.overlay) if at == folder}
            with suppress(OSError):
                names.update(os.listdir(folder))
            self._consult(Consulted("folder", folder), digest(os.fsencode("/".join(sorted(names)))))
            return frozenset(names)

        return self.remember(("listing", folder), load)

    def exists(self, path: str) -> bool:
        found = os.path.lexists(path)
        self._consult(Consulted("path", path), str(found))
        return found

    def state(self, consulted: Consulted) -> str:
        """A digest of a file or folder as it was last seen, or as it is now if it never was."""
        if consulted.kind == "bundle" and consulted not in self._states:
            self._states[consulted] = digest(" ".join(map(self.state, consulted.members)).encode())
        elif consulted not in self._states:
            with suppress(SourceError):
                ask = {"file": self.read, "folder": self.listing, "path": self.exists}
                ask[consulted.kind](consulted.path)
        return self._states[consulted]

    def _consult(self, consulted: Consulted, state: str) -> None:
        self._trail.add(consulted)
        self._states[consulted] = state

    @contextmanager
    def recording(self) -> Iterator[set[Consulted]]:
        """The set is filled, when the block ends, with all that was consulted inside it."""
        consulted: set[Consulted] = set()
        outer, self._trail = self._trail, set()
        try:
            yield consulted
        finally:
            consulted.update(_leaves(self._trail, bundled=True))
            self._trail = outer

    def forget(self, changed: Iterable[Consulted] | None = None) -> None:
        """Drops the answers that rest on what changed, or all of them."""
        self._trail.clear()
        if changed is None:
            self._answers.clear()
            self._states.clear()
            self.weight = 0
            return
        stale: set[_Answer | Consulted] = set(changed)
        self._states = {
            consulted: state
            for consulted, state in self._states.items()
            if consulted not in stale and consulted.kind != "bundle"
        }
        # An answer is stored after all that it rests on, so one pass finds every stale one.
        for key, answer in list(self._answers.items()):
            if not stale.isdisjoint(answer.rests_on):
                stale.add(self._answers.pop(key))


def _leaves(trail: set[_Answer | Consulted], *, bundled: bool) -> list[Consulted]:
    seen, pending = set(trail), list(trail)
    leaves = []
    for step in pending:
        if isinstance(step, Consulted):
            leaves.append(step)
        elif bundled and step.bundle:
            leaves.append(step.bundle)
        else:
            fresh = step.rests_on - seen
            seen |= fresh
            pending += fresh
    return leaves
