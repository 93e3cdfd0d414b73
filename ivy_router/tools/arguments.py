"""The argument models of the router's tools. Their docstrings and field descriptions are sent to models."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_TEXT_LENGTH = 200_000


def _convert_to_lowercase(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


_Sensitivity = Annotated[Literal["public", "private", "sealed"], BeforeValidator(_convert_to_lowercase)]


class ToolArguments(BaseModel):
    """The arguments that every tool accepts."""

    # An unknown field is an error; otherwise a misspelled `sensitivity` would be ignored.
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True, defer_build=True)

    message: str | None = Field(
        None, max_length=MAX_TEXT_LENGTH, description="The user's request. It is never sent on."
    )
    sensitivity: _Sensitivity | None = Field(
        None, description="Set it to keep the call on this machine. It can only raise the label."
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_strings(cls, raw_arguments: object) -> object:
        """Treat an empty string as an absent field, because small models fill in every field."""
        if not isinstance(raw_arguments, dict):
            return raw_arguments
        return {name: value for name, value in raw_arguments.items() if value != ""}


class DelegateWork(ToolArguments):
    """Hand one technical sub-task to a worker model and get its answer. The worker sees only the task."""

    task: str = Field(
        min_length=1, max_length=MAX_TEXT_LENGTH, description="The sub-task, complete in itself and in your own words."
    )
    target: str | None = Field(None, max_length=128, description="Which worker. Leave it out for the default.")
    model: str | None = Field(None, max_length=128, description="Which Claude model. Leave it out for the default.")
    budget_hint: Annotated[float, Field(gt=0, allow_inf_nan=False)] | Literal["low", "medium", "high"] | None = Field(
        None,
        validation_alias=AliasChoices("budget_hint", "budgetHint"),
        description="The most to spend, in US dollars. It can only lower the limit.",
    )


class AnalyzeImage(ToolArguments):
    """Describe an image file, or find its source, artist, anime or episode when the user asks for that."""

    path: str = Field(min_length=1, max_length=4096, description="The path of the image file.")


class WebSearch(ToolArguments):
    """Search the web. Use it when the user asks for a search, or when you are unsure of a fact."""

    query: str = Field(min_length=1, max_length=500, description="A few neutral words.")
    category: str | None = Field(None, max_length=64, description="The kind of request, if known.")
