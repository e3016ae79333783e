"""An evaluation as JSON and as one self-contained page."""

import base64
import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from opsd.contract.training import Report, ReportTable, Sample
from opsd.registry.bundle import Bundle
from opsd.registry.verdict import Verdict
from opsd.storage.atomic import write_atomically
from opsd.times import format_time

_FORMAT_VERSION = 1
_DOTS_PER_INCH = 130
GATE_NOTE = (
    "The ratio is this model's RMSE over its rival's, so below 1 is better; Low and High bound its 95% "
    'interval, and "all" is the geometric mean over the variables. '
    "The gate pools all held-out values of a variable, so its RMSE differs a little from one above that is "
    "a mean of scenes, of other columns, or of one case."
)


@dataclass(frozen=True)
class Evaluation:
    bundle: Bundle
    station: str
    samples: Sequence[Sample]
    report: Report
    verdict: Verdict | None = None

    def summary(self) -> dict[str, Any]:
        manifest, slots = self.bundle.manifest, [sample.slot for sample in self.samples]
        return {
            "format_version": _FORMAT_VERSION,
            "pipeline": manifest.pipeline,
            "station": self.station or None,
            "model": self.bundle.id,
            "kind": manifest.kind,
            "valid_for": manifest.validity.describe(),
            "simulated": manifest.validity.simulated,
            "samples": len(slots),
            "first_slot": format_time(min(slots)),
            "last_slot": format_time(max(slots)),
            "bias": "predicted minus reference",
            "gate": self.verdict and self.verdict.summary(),
            "tables": [
                {
                    "title": table.title,
                    "columns": list(table.columns),
                    "rows": [[_plain(cell) for cell in row] for row in table.rows],
                    "note": table.note,
                }
                for table in self.report.tables
            ],
        }

    def write(self, page: Path) -> None:
        """Write the page, and the JSON beside it."""
        summary = self.summary()
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
        )
        environment.filters["cell"] = format_cell
        html = environment.get_template("report.html").render(
            summary,
            verdict=self.verdict,
            gate_table=self.verdict and ReportTable("Gate", *self.verdict.table(), GATE_NOTE),
            figures={caption: _png(figure) for caption, figure in self.report.figures.items()},
        )
        write_atomically(page.with_suffix(".json"), json.dumps(summary, indent=1).encode())
        write_atomically(page, html.encode())


def format_cell(value: str | float | None) -> str:
    match _plain(value):
        case None:
            return "-"
        case int() | float() as number if isinstance(number, int) or abs(number) >= 1000:
            return f"{number:,.0f}"
        case float() as number:
            return f"{number:.{2 if abs(number) >= 10 else 3}f}" if abs(number) >= 0.001 else f"{number:.2g}"
        case text:
            return str(text)


def _plain(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _png(figure: Any) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=_DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
    return base64.b64encode(stream.getvalue()).decode()
