"""The `key = value` lines with which SMET and NEAD files declare their columns."""

import re
from dataclasses import dataclass

from opsd.errors import BadInputError, Refusal

_SIGNATURE = re.compile(r"""[#"\s]*(SMET|NEAD)["\s,;]+\d""")
# A spreadsheet may have parted a line into cells, and padded it with more.
_ENTRY = re.compile(r"[#\s,;]*(\w+)[\s,;]*=[\s,;]*([^#]*)")


@dataclass(frozen=True)
class Preamble:
    format: str
    entries: dict[str, str]
    # How many lines it has.
    length: int

    def cells(self, *keys: str) -> list[str]:
        """The list under the first of these keys, which are one format's and another's."""
        text = next((self.entries[key] for key in keys if key in self.entries), "")
        separator = next((mark for mark in ";|\t," if mark in text), None)
        cells = [cell.strip() for cell in text.split(separator)]
        # SMET's own separator is any run of blanks and tabs.
        return " ".join(cells).split() if self.format == "SMET" else cells

    def numbers(self, *keys: str) -> tuple[float, ...]:
        try:
            return tuple(float(cell.replace(",", ".")) for cell in self.cells(*keys))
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
            entries[entry[1]] = entry[2].rstrip(",; \t")
    raise BadInputError(Refusal.EMPTY, f"has a {signature[1]} header that does not reach [DATA]")
