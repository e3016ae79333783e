"""The model card: a bundle's README.md."""

from opsd.contract.training import Split
from opsd.registry.bundle import Manifest

CARD = "README.md"


def model_card(
    manifest: Manifest, split: Split, method: str, baseline: str, rebuild: str, credit: str
) -> str:
    simulated = bool(manifest.validity.simulated)
    warning = " It serves simulated input only, and its scores say nothing about real weather." * simulated
    parts = (("Training", split.train), ("Validation", split.validation), ("Held out", split.test))
    data = [
        f"| {name} | {len(part)} | {min(slots):%Y-%m-%d %H:%M} | {max(slots):%Y-%m-%d %H:%M} |"
        for name, part in parts
        if (slots := [sample.slot for sample in part])
    ]
    scores = [
        "| {} | {rmse:.4g} | {baseline_rmse:.4g} | {mae:.4g} | {bias:+.3g} | {count:,} |".format(name, **s)
        for name, s in manifest.scores.items()
    ]
    sections = {
        "Method": method,
        "Data": "\n".join(
            [
                manifest.data,
                "",
                "| Part | Samples | First slot (UTC) | Last slot (UTC) |",
                "|---|--:|---|---|",
                *data,
            ]
        ),
        f"Held-out scores{' (simulated data)' * simulated}": "\n".join(
            [
                f"In the product's units. Bias is predicted minus reference. Baseline: {baseline}.",
                "",
                "| Variable | RMSE | Baseline RMSE | MAE | Bias | Values |",
                "|---|--:|--:|--:|--:|--:|",
                *scores,
            ]
        ),
        "Rebuild": rebuild and f"```sh\n{rebuild}\n```",
        "Credits": credit,
    }
    head = (
        f"# Model card: {manifest.pipeline} ({manifest.kind})\n\n"
        f"Valid for: {manifest.validity.describe()}.{warning} Seed: {manifest.seed}.\n"
    )
    return head + "".join(f"\n## {title}\n\n{text.strip()}\n" for title, text in sections.items() if text)
