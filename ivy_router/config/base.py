"""The base class and the field types that all config sections share."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

COMMENT_KEY_PREFIX = "_"


def _expand_absolute_path(path: str) -> str:
    expanded_path = Path(path).expanduser()
    if not expanded_path.is_absolute():
        raise ValueError(f"expected an absolute path or one that starts with ~, got {path!r}")
    return str(expanded_path)


AbsolutePath = Annotated[str, AfterValidator(_expand_absolute_path)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/@+-]*$", max_length=128)]
Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    """An immutable, strictly validated config section. An unknown key or a value of the wrong type is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        defer_build=True,
        json_schema_extra={"patternProperties": {f"^{COMMENT_KEY_PREFIX}": {"description": "A comment."}}},
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_comments(cls, data: Any) -> Any:
        return drop_comment_keys(data)


def drop_comment_keys(data: Any) -> Any:
    """Return a copy of `data` without its comment keys. Return any value other than a dict unchanged."""
    if not isinstance(data, dict):
        return data
    return {key: value for key, value in data.items() if not str(key).startswith(COMMENT_KEY_PREFIX)}
