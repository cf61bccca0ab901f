"""Checks syntax on a second core, which would be idle while the first one imports LibCST."""

import mmap
import multiprocessing
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from gpulint.sources.files import Files, digest
from gpulint.sources.source import SourceError
from gpulint.syntax.validity import python_parses

Valid = Mapping[str, str]
"""Paths, each with the digest of a content that is valid Python."""

_MAX_FILES = 2_000
_MAX_BYTES = 100_000
"""Larger files are parsed in portions, to save memory."""


def valid_meanwhile(work: Callable[[], object], paths: Sequence[str], files: Files) -> Valid:
    """Does the work, and gives the files that a forked process has found valid by then."""
    modules = [path for path in paths if path.endswith(".py")][:_MAX_FILES]
    with mmap.mmap(-1, len(modules) * len(digest(b"") + "\n") + 1) as notes:
        helper = multiprocessing.get_context("fork").Process(
            target=_note_valid, args=(modules, files, notes), daemon=True
        )
        helper.start()
        try:
            work()
        finally:
            helper.kill()
        return dict(zip(modules, notes.read().decode().split("\n")[:-1], strict=False))


def is_valid(path: str, valid: Valid, files: Files) -> bool:
    """The file may have been saved again since."""
    with suppress(SourceError):
        return bool(valid.get(path)) and valid[path] == digest(files.source(path).data)
    return False


def _note_valid(modules: list[str], files: Files, notes: mmap.mmap) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for path in modules:
        with suppress(SourceError):
            source = files.source(path)
            # LibCST will parse most of a script, which proves that part valid too.
            is_worth_it = len(source.data) < _MAX_BYTES and "__main__" not in source.text
            if is_worth_it and python_parses(source.python):
                notes.write(digest(source.data).encode())
        notes.write(b"\n")
