"""The `key = value` lines with which SMET and NEAD files declare their columns."""

import re
from dataclasses import dataclass

from opsd.errors import BadInputError, Refusal

_SIGNATURE = re.compile(r"""[#"\s]*(SMET|NEAD) \d""")
_ENTRY = re.compile(r"[#\s]*(\w+)\s*=(.*)")


@dataclass(frozen=True)
class Preamble:
    format: str
    entries: dict[str, str]
    # How many lines it has.
    length: int

    @property
    def delimiter(self) -> str:
        stated = self.entries.get("field_delimiter", self.entries.get("column_delimiter"))
        # A spreadsheet takes a lone comma for an empty cell.
        return " " if stated is None and self.format == "SMET" else (stated or ",")[0]

    def cells(self, *keys: str) -> list[str]:
        """The list under the first of these keys, which are one format's and another's."""
        text = next((self.entries[key] for key in keys if key in self.entries), "")
        return (
            re.split(r"\s*[,;|]\s*|\s+" if self.format == "SMET" else r"\s*[,;|\t]\s*", text) if text else []
        )

    def numbers(self, *keys: str) -> tuple[float, ...]:
        try:
            return tuple(float(cell) for cell in self.cells(*keys))
        except ValueError:
            raise BadInputError(Refusal.DAMAGED, f"its header's {keys[0]} is not a number") from None


def read_preamble(lines: list[str]) -> Preamble | None:
    if not lines or not (signature := _SIGNATURE.match(lines[0])):
        return None
    if "BINARY" in lines[0]:
        raise BadInputError(Refusal.FOREIGN, "is binary SMET; write it as ASCII")
    entries: dict[str, str] = {}
    for number, line in enumerate(lines):
        if "[DATA]" in line:
            return Preamble(signature[1], entries, number + 1)
        if entry := _ENTRY.match(line.replace('"', "")):
            value = entry[2].partition("#")[0].strip()
            entries[entry[1]] = value if "delimiter" in entry[1] else value.rstrip(",; \t")
    raise BadInputError(Refusal.EMPTY, f"has a {signature[1]} header that does not reach [DATA]")
