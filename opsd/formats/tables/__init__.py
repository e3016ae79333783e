"""Station tables, in any logger's layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from opsd.errors import BadInputError, Refusal

# Where in its interval a row's time stamp lies.
Stamps = Literal["end", "start", "middle", "instant"]


@dataclass(frozen=True)
class Options:
    """The station's settings that decide how rows are read."""

    time_column: str | None = None
    date_order: str | None = None
    where: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None
    ignore_file_offset: bool = False


class UndecidedError(BadInputError):
    """The file leaves open what only a setting can say. `choices` are its values, the likeliest first."""

    def __init__(self, cause: str, setting: str, choices: list[Any]) -> None:
        super().__init__(Refusal.AMBIGUOUS, cause)
        self.args = (cause, setting, choices)
        self.setting = setting
        self.choices = choices
