"""Privacy labels, and the values that detectors find."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from ivy_router.state.codes import LabelRule, ReasonCode

MaskKind = Literal["secret", "email", "phone", "iban", "card", "id", "address", "name", "org", "path"]

# The first stage can be uncertain, and then the second stage must decide before the text may be sent to the cloud.
TopicVerdict = Literal["public", "uncertain", "likely_private", "private"]


class Level(IntEnum):
    """`PUBLIC` may reach the cloud, `PRIVATE` only local models, and `SEALED` no service and no worker."""

    PUBLIC = 0
    PRIVATE = 1
    SEALED = 2

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, slots=True)
class Label:
    """A privacy level, and the rule that set it."""

    level: Level
    rule: ReasonCode = LabelRule.NONE

    @property
    def public(self) -> bool:
        """Whether text with this label may be sent to the cloud."""
        return self.level is Level.PUBLIC


PUBLIC = Label(Level.PUBLIC)
MODEL_LOCAL = Label(Level.PRIVATE, LabelRule.OWNER_MODEL_LOCAL)
STAY_LOCAL = Label(Level.PRIVATE, LabelRule.OWNER_STAY_LOCAL)


def get_highest_label(*labels: Label) -> Label:
    """Return the first of the most private `labels`. The result is `MODEL_LOCAL` only if no other label applies."""
    highest = PUBLIC
    for label in labels:
        if label.level > highest.level or (highest is MODEL_LOCAL and label.level is highest.level):
            highest = label
    return highest


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    """A value to mask wherever it occurs in a request."""

    kind: MaskKind
    value: str
    rule: str

    def __repr__(self) -> str:
        return f"Finding({self.kind}, rule={self.rule})"
