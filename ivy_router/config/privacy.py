"""The `privacy:` section. It extends the built-in privacy rules and cannot disable them."""

from pydantic import Field

from ivy_router.config.base import AbsolutePath, Seconds, Section
from ivy_router.config.list_entries import AllowList, KeywordList, NameList, PathList, ToolList


class PrivacyConfig(Section):
    """User-defined privacy rules, and the settings of the detectors."""

    keywords: KeywordList = Field(default_factory=list)
    """Words and phrases that make a text private, in any spelling or encoding. `Lark*` matches any suffix."""
    sealed_keywords: KeywordList = Field(default_factory=list)
    """Words and phrases that make a text sealed. They are matched like `keywords`."""
    names: NameList = Field(default_factory=list)
    """Names of people, employers and schools to mask, in full or in part, in any spelling or encoding."""
    paths: PathList = Field(default_factory=list)
    """Private files and directories, each as a path, a directory name or a glob. Case, word separators and encoding
    are ignored."""
    sealed_paths: PathList = Field(default_factory=list)
    """Sealed files and directories. They are matched like `paths`."""
    blocked_ids: KeywordList = Field(default_factory=list)
    """Account, chat or channel ids. A text that contains one is sealed. They are matched like `keywords`."""
    allow: AllowList = Field(default_factory=list)
    """False positives: exact sentences that the topic detector must not flag, and values that must not be masked."""
    caution: float = Field(default=0.0, ge=0, le=5)
    """Lowers the topic detector's thresholds by this many logits, which gives fewer leaks and more local turns."""
    memory_tools: ToolList = Field(default_factory=list)
    """Additional tools whose results are private. Globs are allowed."""
    outside_tools: ToolList = Field(default_factory=list)
    """Additional host tools that send their arguments to an external service, as search and fetch tools do."""
    local_writers: ToolList = Field(default=["write", "edit", "apply_patch"])
    """The only tools in whose arguments a masked secret is restored."""
    model_folder: AbsolutePath | None = None
    """A directory with a copy of the detectors' embedding model, for a machine that cannot download it."""
    detector_timeout_s: Seconds = 10.0
    """Timeout for the detectors, extended by the same amount per megabyte. After a timeout, the turn stays local."""
