"""The `context:` section, which selects workspace text for a prompt. No key in it can lower a privacy label."""

from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from ivy_router.config.base import Phrase, Section, drop_comment_keys
from ivy_router.state.signals import Category

_RULE_SECTIONS = ["red lines", "safety", "rules", "external vs internal", "règles", "lignes rouges", "sécurité"]


class SelectorBudgets(Section):
    """Per-message size limits on the text selected from the main workspace files."""

    user: NonNegativeInt = 1500
    """Maximum number of characters from USER.md per message."""
    memory: NonNegativeInt = 2500
    """Maximum number of characters from MEMORY.md."""
    tools: NonNegativeInt = 1000
    """Maximum number of characters from TOOLS.md and the Tools section of AGENTS.md."""
    agents: NonNegativeInt = 800
    """Maximum number of characters from the rest of AGENTS.md."""


class MapConfig(Section):
    """The sources and retrieval limits of the context map."""

    sources: list[Phrase] = Field(default=["skills"])
    """Files, directories or globs, relative to the workspace. A directory includes its Markdown and text files,
    recursively."""
    min_keywords: int = Field(default=2, ge=2)
    """Minimum number of distinct keywords that a chunk must share with the message."""
    score_floor: float = Field(default=0.8, ge=0)
    """Minimum score of a selected chunk."""
    max_chunks: int = Field(default=3, ge=0, le=3)
    """Maximum number of chunks per message."""
    max_characters: int = Field(default=4000, ge=0, le=4000)
    """Maximum total number of characters in those chunks."""


class ContextConfig(Section):
    """Selects the workspace text that is added to each message."""

    rules: list[Phrase] = Field(default_factory=list)
    """Operating rules that are sent with every message."""
    rule_sections: list[Phrase] = Field(default=_RULE_SECTIONS)
    """Keywords of the AGENTS.md headings whose sections are also operating rules."""
    persona_ceiling: PositiveInt = 12_000
    """Combined size of SOUL.md and IDENTITY.md, in characters, above which they are reported. They are never
    truncated."""
    budgets: SelectorBudgets = Field(default_factory=SelectorBudgets)
    """Per-message size limit for each main file."""
    domains: Annotated[dict[Category, list[Phrase]], BeforeValidator(drop_comment_keys)] = Field(default_factory=dict)
    """Maps a message category to keywords of the headings whose sections are always selected for it."""
    aliases: Annotated[dict[Phrase, list[Phrase]], BeforeValidator(drop_comment_keys)] = Field(default_factory=dict)
    """Maps a heading keyword to synonyms that also select its section."""
    dated: list[Phrase] = Field(default_factory=list)
    """Keywords of the headings whose sections become outdated, and so rank lower. A date in a heading has the same
    effect."""
    superseded: list[Phrase] = Field(default_factory=list)
    """Keywords of the headings whose sections are obsolete, and are never selected."""
    map: MapConfig = Field(default_factory=MapConfig)
    """The other files to search, and the per-message limits on their text."""
