"""Finds the files to check under the paths that the user named."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from gpulint.settings.configuration import Configuration
from gpulint.settings.patterns import lineage
from gpulint.settings.selection import SettingsError
from gpulint.sources.languages import LANGUAGES

MAX_CONFIG_BYTES = 1_000_000
"""JSON or YAML above this size is data, not configuration."""

_NOT_THE_USERS = frozenset(
    {
        *(".bzr", ".git", ".hg", ".svn"),
        *(".direnv", ".eggs", ".nox", ".pixi", ".tox", ".venv", "__pypackages__"),
        *("dist-packages", "node_modules", "site-packages"),
        *(".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"),
        "__MACOSX",
    }
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def discover(paths: Iterable[str], configuration: Configuration) -> list[str]:
    """Absolute paths, sorted. Raises SettingsError for a path that does not exist."""
    found: set[str] = set()
    for named in paths:
        path = os.path.normpath(os.path.join(configuration.base, named))
        if not os.path.exists(path):
            raise SettingsError(f"{named}: no such file or folder")
        if configuration.for_file(path).force_exclude and is_excluded(path, configuration):
            continue
        if os.path.isdir(path):
            found.update(_walk(path, configuration, lambda _: True))
        elif not os.path.isfile(path):
            raise SettingsError(f"{named}: not a regular file; pass it on standard input")
        elif not _is_data(path):
            found.add(path)
    return sorted(p for p in found if not (os.path.islink(p) and os.path.realpath(p) in found))


def is_excluded(path: str, configuration: Configuration) -> bool:
    """Whether the path, or a folder that it is in, is excluded. This ignores .gitignore."""
    root = configuration.for_file(path).root
    above_the_project = set(lineage(root)).intersection(lineage(configuration.base))
    return any(_is_skipped(step, configuration) for step in set(lineage(path)) - above_the_project)


def discoverable(paths: Iterable[str], folder: str, configuration: Configuration) -> set[str]:
    """Those of the paths that naming `folder` would find."""
    on_the_way = {step for path in paths for step in lineage(path)}
    return set(_walk(folder, configuration, on_the_way.__contains__)) if on_the_way else set()


def _walk(folder: str, configuration: Configuration, wanted: Callable[[str], bool]) -> list[str]:
    from pathlib import Path

    import rignore

    found: list[str] = []
    errors: list[BaseException] = []

    def prune(entry: os.PathLike[str]) -> bool:
        path = os.fspath(entry)
        if errors or not wanted(path):
            return True
        is_folder = os.path.isdir(path)
        try:
            if not (is_folder or _is_source(path)) or _is_skipped(path, configuration):
                return True
        except SettingsError as error:
            errors.append(error)  # The native walker would swallow it.
            return True
        if not is_folder:
            found.append(path)
        return not (is_folder and os.access(path, os.R_OK | os.X_OK))

    use_git = configuration.for_folder(folder).respect_gitignore
    in_repository = any(os.path.exists(os.path.join(step, ".git")) for step in lineage(folder))
    walker = rignore.walk(
        Path(folder),
        ignore_hidden=False,
        read_ignore_files=False,
        read_git_ignore=use_git,
        read_git_exclude=use_git,
        read_global_git_ignore=use_git and in_repository,
        read_parents_ignores=in_repository,
        require_git=in_repository,
        should_exclude_entry=prune,
    )
    with _interrupts_into(errors):
        for _ in walker:
            pass
    if errors:
        raise errors[0]
    return found


@contextmanager
def _interrupts_into(errors: list[BaseException]) -> Iterator[None]:
    """Ctrl-C would be raised in the native walker's callback, and be lost there."""
    is_armed = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if is_armed:
            signal.signal(signal.SIGINT, lambda *_: errors.append(KeyboardInterrupt()))
    except ValueError:  # Only the main thread gets signals.
        is_armed = False
    try:
        yield
    finally:
        if is_armed:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _is_skipped(path: str, configuration: Configuration) -> bool:
    if os.path.basename(path) in _NOT_THE_USERS or configuration.for_file(path).excludes(path):
        return True
    return os.path.isdir(path) and any(
        os.path.exists(os.path.join(path, mark)) for mark in _ENVIRONMENT_MARKS
    )


def _is_source(path: str) -> bool:
    name = os.path.basename(path)
    # macOS writes a binary `._name` beside each file that it copies to a foreign disk.
    is_known = os.path.splitext(name)[1].lower() in LANGUAGES and not name.startswith("._")
    return is_known and os.path.isfile(path) and not _is_data(path)


def _is_data(path: str) -> bool:
    if LANGUAGES.get(os.path.splitext(path)[1].lower()) not in ("json", "yaml"):
        return False
    return os.path.getsize(path) > MAX_CONFIG_BYTES
