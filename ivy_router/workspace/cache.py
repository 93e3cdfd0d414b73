"""Cache the index of the configured workspace and of the files that a host embeds in its prompt."""

import asyncio
import logging
import threading
import time
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from ivy_router.config.schema import Config
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.transcript import HostPrompt
from ivy_router.workspace.chunking import MAIN_FILES, Chunker, Document
from ivy_router.workspace.context_map import ContextMap, load_stored_keywords
from ivy_router.workspace.index import WorkspaceIndex, get_highest_file_label
from ivy_router.workspace.private_lines import LineIndex
from ivy_router.workspace.scanner import DirectoryScanner, WorkspaceContents, get_file_signature, list_workspace_issues

logger = logging.getLogger("ivy_router")

_SCAN_INTERVAL_FACTOR = 50  # The interval is this multiple of a scan's CPU time, so scans use 2% of a core.
_MAX_SCAN_INTERVAL_SECONDS = 2.0
_MAX_CACHED_HOST_PROMPTS = 8
_ENCODING_LABEL = Label(Level.PRIVATE, LabelRule.WORKSPACE_ENCODING)


class WorkspaceSnapshot(NamedTuple):
    """The version of the workspace that one request uses."""

    workspace_index: WorkspaceIndex
    embedded_label: Label = PUBLIC  # the highest label among the files in the host's prompt
    has_unreadable_file: bool = False  # A file cannot be read, so its private lines are unknown.


class _HostCacheKey(NamedTuple):
    files: tuple[tuple[str, str], ...]
    directory: str | None
    disk_index: WorkspaceIndex


class WorkspaceCache:
    """Rebuilds the index off the event loop when a file changes."""

    def __init__(self, config: Config, state_directory: Path) -> None:
        self._config = config
        self._state_directory = state_directory
        self._snapshot_lock = asyncio.Lock()
        self._scan_lock = threading.Lock()
        self._contents = WorkspaceContents()
        self._disk_index: WorkspaceIndex | None = None
        self._other_line_index = LineIndex(())
        self._logged_issues: list[str] = []
        self._next_scan_time = 0.0
        self._host_snapshots: LRUCache[_HostCacheKey, WorkspaceSnapshot] = LRUCache(_MAX_CACHED_HOST_PROMPTS)

    @cached_property
    def _chunker(self) -> Chunker:
        return Chunker(self._config)

    @cached_property
    def _scanner(self) -> DirectoryScanner | None:
        if not self._config.workspace:
            return None
        return DirectoryScanner(self._config.workspace, self._config.context.map.sources, self._chunker)

    async def get_snapshot(self, host_prompt: HostPrompt | None) -> WorkspaceSnapshot:
        """Return the current workspace, combined with the files that `host_prompt` embeds."""
        async with self._snapshot_lock:
            disk_index = self._disk_index
            if disk_index is None or (self._config.workspace and self._should_scan()):
                disk_index = await asyncio.to_thread(self._refresh_index)
            if host_prompt is None or not host_prompt.files:
                snapshot = WorkspaceSnapshot(disk_index)
            else:
                snapshot = await self._get_host_snapshot(disk_index, host_prompt)
            if self._contents.has_unreadable_file:
                return snapshot._replace(has_unreadable_file=True)
            return snapshot

    def _should_scan(self) -> bool:
        if time.monotonic() >= self._next_scan_time:
            return True
        return any(get_file_signature(path) != signature for path, signature in self._contents.watched_paths.items())

    def _refresh_index(self) -> WorkspaceIndex:
        """Scan the workspace and return its index, which is rebuilt only if a file has changed."""
        with self._scan_lock:  # The thread continues after its request is cancelled.
            previous = self._contents
            start_time = time.thread_time()
            current = self._scanner.scan() if self._scanner else previous
            scan_seconds = time.thread_time() - start_time
            has_changed = (
                current.main_documents != previous.main_documents or current.other_documents != previous.other_documents
            )
            if self._disk_index is None or has_changed:
                self._disk_index = self._build_disk_index(current, previous)
            self._contents = current
            self._next_scan_time = time.monotonic()
            if not has_changed:
                self._next_scan_time += min(scan_seconds * _SCAN_INTERVAL_FACTOR, _MAX_SCAN_INTERVAL_SECONDS)
            if has_changed or current.read_errors != previous.read_errors:
                self._log_new_issues(list_workspace_issues(current, self._config.context))
            return self._disk_index

    def _build_disk_index(self, current: WorkspaceContents, previous: WorkspaceContents) -> WorkspaceIndex:
        if current.other_documents != previous.other_documents:
            self._other_line_index = LineIndex(document.line_patterns for document in current.other_documents)
        if self._disk_index is None:
            context_map = ContextMap(current.map_documents, load_stored_keywords(self._state_directory))
        elif current.map_documents != previous.map_documents:
            context_map = ContextMap(current.map_documents, self._disk_index.context_map.keywords)
        else:
            context_map = self._disk_index.context_map
        files = current.main_documents | self._chunk_config_rules()
        return WorkspaceIndex(files, context_map, [self._other_line_index], self._config.context)

    def _chunk_config_rules(self) -> dict[str, Document]:
        text = "\n".join(f"- {rule}" for rule in self._config.context.rules)
        return {"config": self._chunker.chunk_document("config", text, "rules")} if text else {}

    def _log_new_issues(self, issues: list[str]) -> None:
        for issue in issues:
            if issue not in self._logged_issues:
                logger.warning("%s", issue)
        self._logged_issues = issues

    async def _get_host_snapshot(self, disk_index: WorkspaceIndex, host_prompt: HostPrompt) -> WorkspaceSnapshot:
        key = _HostCacheKey(host_prompt.files, host_prompt.directory, disk_index)
        if key not in self._host_snapshots:
            for cached_key in list(self._host_snapshots):
                if cached_key.disk_index is not disk_index:
                    del self._host_snapshots[cached_key]
            self._host_snapshots[key] = await asyncio.to_thread(self._build_host_snapshot, disk_index, host_prompt)
        return self._host_snapshots[key]

    def _build_host_snapshot(self, disk_index: WorkspaceIndex, host_prompt: HostPrompt) -> WorkspaceSnapshot:
        """Prefer the files on disk to the embedded ones, unless `host_prompt` names another agent's workspace."""
        is_other_workspace = _is_other_directory(self._config.workspace, host_prompt.directory)
        embedded_files = {}
        has_unreadable_file = False
        for name, text in host_prompt.files:
            # The host decodes every file as UTF-8, so another encoding can corrupt a heading or a mark.
            if "\0" in text:
                logger.warning("The host's %s holds NUL bytes, so every turn stays local. Save it as UTF-8.", name)
                has_unreadable_file = True
                continue
            is_used = is_other_workspace or name.lower() not in disk_index.files
            embedded_files[name.lower()] = self._chunk_embedded_file(name, text, host_prompt, is_used=is_used)

        config = self._config.context
        if is_other_workspace:
            files = embedded_files | self._chunk_config_rules()
            index = WorkspaceIndex(files, ContextMap((), {}), disk_index.line_indexes, config)
        else:
            shadowed_files = (document for name, document in embedded_files.items() if name in disk_index.files)
            line_indexes = [self._other_line_index, LineIndex(document.line_patterns for document in shadowed_files)]
            files = embedded_files | dict(disk_index.files)
            index = WorkspaceIndex(files, disk_index.context_map, line_indexes, config)
        embedded_label = get_highest_file_label(embedded_files)
        if has_unreadable_file:
            embedded_label = get_highest_label(embedded_label, _ENCODING_LABEL)
        return WorkspaceSnapshot(index, embedded_label, has_unreadable_file)

    def _chunk_embedded_file(self, name: str, text: str, host_prompt: HostPrompt, *, is_used: bool) -> Document:
        """Parse a file of `host_prompt`. `is_used` is false if a file on disk replaces it in prompts."""
        minimum_label = self._chunker.get_minimum_label(name, f"{host_prompt.directory}/{name}")
        if is_used and "\ufffd" in text:
            logger.warning("The host's %s has a garbled character, so all of it is private. Save it as UTF-8.", name)
            minimum_label = get_highest_label(minimum_label, _ENCODING_LABEL)
        document = self._chunker.chunk_document(name, text, MAIN_FILES.get(name.lower(), "memory"), minimum_label)
        if is_used:
            for problem in document.mark_problems:
                logger.warning("The host's %s:%d: %s", name, problem.line_number, problem.message)
        return document


def _is_other_directory(configured_directory: str | None, host_directory: str | None) -> bool:
    if not configured_directory or not host_directory:
        return False
    try:
        return not Path(configured_directory).samefile(host_directory)
    except OSError, ValueError:
        return False  # A path that does not exist here may be the configured directory, as mounted in a container.
