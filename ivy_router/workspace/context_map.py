"""Rank the chunks of the `context.map.sources` files against a message by keyword, with no model."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import orjson

from ivy_router.config.context import MapConfig
from ivy_router.state.labels import Level
from ivy_router.workspace.chunking import Document
from ivy_router.workspace.keywords import extract_keywords
from ivy_router.workspace.units import Unit

FORMAT_VERSION = 1
MAP_FILE_NAME = "context-map.json"
_MAX_CANDIDATES = 12  # More than a prompt uses, because some are too private or too large.

# The space-separated keywords of each chunk, by file name and SHA-256, then by unit id. It holds no label.
type ChunkKeywords = Mapping[tuple[str, str], Mapping[str, str]]


class ContextMap:
    """An inverted index of the chunks of `documents`. It reuses `cached_keywords` for files whose hash is unchanged."""

    def __init__(self, documents: Iterable[Document], cached_keywords: ChunkKeywords) -> None:
        self.keywords: dict[tuple[str, str], Mapping[str, str]] = {}
        self._chunks: list[Unit] = []
        postings = defaultdict(list)
        for document in documents:
            file_key = (document.name, document.sha256)
            cached_by_id = cached_keywords.get(file_key, {})
            keywords_by_id = {}
            for unit in document.units:
                if unit.scope != "recallable" or unit.label.level is Level.SEALED:
                    continue
                keywords = cached_by_id.get(unit.id) or " ".join(sorted(_extract_unit_keywords(unit)))
                keywords_by_id[unit.id] = keywords
                for keyword in keywords.split():
                    postings[keyword].append(len(self._chunks))
                self._chunks.append(unit)
            self.keywords[file_key] = keywords_by_id
        self._postings = {keyword: np.array(indices, dtype=np.int32) for keyword, indices in postings.items()}
        lengths = np.array([len(unit.text) for unit in self._chunks] or [1])
        self._length_norms = np.sqrt(lengths / lengths.mean())

    def __len__(self) -> int:
        return len(self._chunks)

    def rank_units(self, keywords: frozenset[str], config: MapConfig) -> Iterator[tuple[Unit, float]]:
        """Yield the chunks that have `config.min_keywords` of `keywords`, with their scores, highest first.

        Term frequency is ignored, and a longer chunk scores lower.
        """
        postings = [self._postings[keyword] for keyword in sorted(keywords) if keyword in self._postings]
        if len(postings) < config.min_keywords:
            return
        scores = np.zeros(len(self))
        match_counts = np.zeros(len(self), dtype=np.int32)
        for chunk_indices in postings:
            scores[chunk_indices] += math.log(1 + len(self) / (1 + len(chunk_indices)))
            match_counts[chunk_indices] += 1
        (candidate_indices,) = np.nonzero(match_counts >= config.min_keywords)
        scores = scores[candidate_indices] / self._length_norms[candidate_indices]
        for index in np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]:
            yield self._chunks[candidate_indices[index]], float(scores[index])

    def serialize(self) -> bytes:
        """Return the contents of the stored map file."""
        sources = [
            {"name": name, "sha256": sha256, "chunks": chunks} for (name, sha256), chunks in self.keywords.items()
        ]
        return orjson.dumps({"version": FORMAT_VERSION, "sources": sources}, option=orjson.OPT_INDENT_2)


def read_stored_map(state_directory: Path) -> bytes:
    """Return the contents of the stored map file, or no bytes if it cannot be read."""
    try:
        return (state_directory / MAP_FILE_NAME).read_bytes()
    except OSError:
        return b""


def load_stored_keywords(state_directory: Path) -> ChunkKeywords:
    """Return the keywords of the stored map. It is only a cache, so a missing, corrupt or outdated one is empty."""
    try:
        stored_map = orjson.loads(read_stored_map(state_directory))
        if stored_map["version"] != FORMAT_VERSION:
            return {}
        keywords_by_file = {}
        for source in stored_map["sources"]:
            keywords_by_id = {unit_id: str(keywords) for unit_id, keywords in source["chunks"].items()}
            keywords_by_file[source["name"], source["sha256"]] = keywords_by_id
        return keywords_by_file
    except ValueError, LookupError, TypeError, AttributeError:
        return {}


def _extract_unit_keywords(unit: Unit) -> frozenset[str]:
    """Include the names of the file and its directory, because a skill is named by its directory."""
    path_parts = Path(unit.file).with_suffix("").parts[-2:]
    headings = (heading.text for heading in unit.lines[0].headings)
    return extract_keywords(" ".join([*path_parts, *headings, unit.text])) - {"skill"}
