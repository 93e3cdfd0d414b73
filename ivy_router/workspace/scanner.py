"""Read a workspace directory, parsing again only the files that have changed."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ivy_router.config.context import ContextConfig
from ivy_router.config.directories import read_text_file
from ivy_router.config.schema import Config
from ivy_router.state.codes import LabelRule
from ivy_router.state.errors import ConfigError
from ivy_router.state.labels import Label, Level, get_highest_label
from ivy_router.workspace.chunking import MAIN_FILES, MEMORY_LABEL, Chunker, Document, is_memory_file
from ivy_router.workspace.units import UnitSource

_MAX_FILE_MEGABYTES = 4
MAX_FILE_BYTES = _MAX_FILE_MEGABYTES * 2**20
_OUTSIDE_LABEL = Label(Level.PRIVATE, LabelRule.WORKSPACE_OUTSIDE)
_TEXT_SUFFIXES = (".md", ".markdown", ".txt")
_WATCHED_NOTE_COUNT = 3


class FileSignature(NamedTuple):
    """The metadata that shows whether a file has changed. Signatures sort by modification time."""

    mtime_ns: int
    ctime_ns: int
    size_bytes: int
    inode: int
    mode: int


@dataclass(slots=True, repr=False)
class WorkspaceContents:
    """The result of one scan."""

    main_documents: dict[str, Document] = field(default_factory=dict)  # by lower-case name
    other_documents: list[Document] = field(default_factory=list)  # the map's sources and the notes under memory/
    map_documents: list[Document] = field(default_factory=list)  # the map's sources
    read_errors: list[str] = field(default_factory=list)  # a message for each path that cannot be read
    mark_problems: list[str] = field(default_factory=list)  # Each starts with `path:line:`.
    has_unreadable_file: bool = False  # A main or memory file cannot be read, so its private lines are unknown.
    watched_paths: dict[str, FileSignature | None] = field(default_factory=dict)  # checked on every request


class _CachedFile(NamedTuple):
    signature: FileSignature | None
    document: Document | None
    error_message: str = ""


def get_file_signature(path: str) -> FileSignature | None:
    """Return the signature of `path`, following symlinks, or None if it cannot be accessed."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a scan makes thousands of calls, and pathlib doubles their cost)
    except OSError:
        return None
    return FileSignature(status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino, status.st_mode)


class DirectoryScanner:
    """Reads the main files, the memory files and the `map_sources` of the workspace at `root`."""

    def __init__(self, root: str, map_sources: list[str], chunker: Chunker) -> None:
        self._root = root
        self._map_sources = map_sources
        self._chunker = chunker
        self._cached_files: dict[str, _CachedFile] = {}

    def scan(self) -> WorkspaceContents:
        """Read the workspace with blocking I/O. An unchanged file gives the same `Document` object as before."""
        contents = WorkspaceContents(watched_paths={self._root: get_file_signature(self._root)})
        previous_files = self._cached_files
        self._cached_files = {}
        note_signatures: list[tuple[FileSignature, str]] = []
        for path, source in self._list_files(contents).items():
            name = path.removeprefix(self._root + os.sep).replace(os.sep, "/")
            signature = get_file_signature(path)
            file = previous_files.get(path)
            if file is None or file.signature != signature:
                file = self._load_file(name, path, source, signature)
            self._cached_files[path] = file

            is_main_file = source not in (None, "map")
            if is_main_file:
                contents.watched_paths[path] = signature
            elif signature and name.lower().startswith("memory/"):
                note_signatures.append((signature, path))

            if file.document is None:
                contents.read_errors.append(file.error_message)
                contents.has_unreadable_file |= signature is not None and (is_main_file or is_memory_file(name))
                continue
            for problem in file.document.mark_problems:
                contents.mark_problems.append(f"{path}:{problem.line_number}: {problem.message}")
            if is_main_file:
                contents.main_documents[name.lower()] = file.document
            else:
                contents.other_documents.append(file.document)
            if source == "map":
                contents.map_documents.append(file.document)
        for signature, path in sorted(note_signatures)[-_WATCHED_NOTE_COUNT:]:
            contents.watched_paths[path] = signature
        return contents

    def _list_files(self, contents: WorkspaceContents) -> dict[str, UnitSource | None]:
        """Return the source of each file by path, and record errors and watched directories in `contents`."""
        try:
            entries = _list_directory(self._root)
        except OSError as error:
            contents.read_errors.append(f"Cannot read the workspace {self._root}: {error.strerror}. Check `workspace`.")
            contents.has_unreadable_file = isinstance(error, PermissionError)
            return {}
        sources_by_path: dict[str, UnitSource | None] = {}
        main_paths: dict[str, str] = {}
        for entry in entries:
            name = entry.name.lower()
            if name in MAIN_FILES and name not in main_paths:
                main_paths[name] = entry.path
            elif name == "memory" or is_memory_file(name):
                contents.watched_paths[entry.path] = get_file_signature(entry.path)
                sources_by_path |= dict.fromkeys(_iter_text_files(entry.path, set(), contents))
        for map_source in self._map_sources:
            for path in _expand_map_source(self._root, map_source):
                sources_by_path |= dict.fromkeys(_iter_text_files(path, set(), contents), "map")
        return sources_by_path | {path: MAIN_FILES[name] for name, path in main_paths.items()}

    def _load_file(
        self, name: str, path: str, source: UnitSource | None, signature: FileSignature | None
    ) -> _CachedFile:
        try:
            text = _read_workspace_file(path, signature)
        except ConfigError as error:
            return _CachedFile(signature, document=None, error_message=str(error))
        valid_name = name.encode(errors="replace").decode()  # An undecodable file name holds surrogates.
        document = self._chunker.chunk_document(valid_name, text, source, self._get_minimum_label(name, path))
        return _CachedFile(signature, document)

    def _get_minimum_label(self, name: str, path: str) -> Label:
        """Return the minimum label of a file. A symlink is at least as private as its target."""
        target = Path(path).resolve()
        root = Path(self._root).resolve()
        label = self._chunker.get_minimum_label(name, path)
        if not target.is_relative_to(root):
            return get_highest_label(label, self._chunker.get_minimum_label(target.name, str(target)), _OUTSIDE_LABEL)
        target_name = target.relative_to(root).as_posix()
        if target_name == name:
            return label
        label = get_highest_label(label, self._chunker.get_minimum_label(target_name, str(target)))
        if is_memory_file(target_name) and not is_memory_file(name):
            return get_highest_label(label, MEMORY_LABEL)
        return label


def require_workspace(config: Config) -> None:
    """Raise `ConfigError` if `config.workspace` is not set."""
    if not config.workspace:
        raise ConfigError("The config names no workspace. Set `workspace` to the directory of the agent's files.")


def read_workspace(config: Config) -> WorkspaceContents:
    """Scan `config.workspace` once. The result is empty if it is not set."""
    if not config.workspace:
        return WorkspaceContents()
    return DirectoryScanner(config.workspace, config.context.map.sources, Chunker(config)).scan()


def check_workspace(config: Config) -> list[str]:
    """Return a message for each issue in `config.workspace`, with no network access and no model."""
    return list_workspace_issues(read_workspace(config), config.context)


def list_workspace_issues(contents: WorkspaceContents, config: ContextConfig) -> list[str]:
    """Return a message for each unreadable file and unclear mark in `contents`, and for an oversized persona."""
    issues = [*contents.read_errors, *contents.mark_problems]
    if contents.has_unreadable_file:
        issues.append("Until every main and memory file of the workspace can be read, every turn stays local.")
    units = (unit for document in contents.main_documents.values() for unit in document.units)
    persona_lines = (line for unit in units if unit.source == "persona" for line in unit.lines)
    character_count = sum(len(line.text) + line.gap + 1 for line in persona_lines)
    if character_count > config.persona_ceiling:
        issues.append(
            f"The persona (SOUL.md and IDENTITY.md) has {character_count:,} characters, but `context.persona_ceiling` "
            f"is {config.persona_ceiling:,}. It is sent in full: shorten it, or raise the limit."
        )
    return issues


def _read_workspace_file(path: str, signature: FileSignature | None) -> str:
    if signature and not stat.S_ISREG(signature.mode):
        raise ConfigError(f"{path} is not a regular file. Replace it with one.")
    if signature and signature.size_bytes > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_FILE_MEGABYTES} MB. Split it.")
    return read_text_file(Path(path))


def _list_directory(path: str) -> list[os.DirEntry[str]]:
    return sorted(os.scandir(path), key=lambda entry: entry.name)


def _expand_map_source(root: str, map_source: str) -> list[str]:
    """Return the existing paths that `map_source`, a path or a glob relative to `root`, names."""
    path = Path(os.path.normpath(Path(root, Path(map_source).expanduser())))
    for index, part in enumerate(path.parts):
        if "*" in part or "?" in part:
            base_directory = Path(*path.parts[:index])
            return sorted(map(str, base_directory.glob("/".join(path.parts[index:]))))
    return [str(path)] if path.exists() else []


def _iter_text_files(path: str, visited_inodes: set[int], contents: WorkspaceContents) -> Iterator[str]:
    """Yield `path`, or the text files under it if it is a directory. Follow symlinks, but visit each directory once."""
    signature = get_file_signature(path)
    if signature is None or not stat.S_ISDIR(signature.mode):
        yield path
        return
    if signature.inode in visited_inodes:
        return
    visited_inodes.add(signature.inode)
    try:
        entries = _list_directory(path)
    except OSError as error:
        contents.read_errors.append(f"Cannot read {path}: {error.strerror}.")
        contents.has_unreadable_file |= is_memory_file(f"{path}/note.md")
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "node_modules":
            continue
        if entry.is_dir():
            yield from _iter_text_files(entry.path, visited_inodes, contents)
        elif entry.name.lower().endswith(_TEXT_SUFFIXES):
            yield entry.path
