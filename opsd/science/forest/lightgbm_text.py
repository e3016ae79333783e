"""LightGBM's model text as flat arrays, read without LightGBM."""

import re
from dataclasses import dataclass

import numpy as np

from opsd.errors import OpsdError

_NUMERICAL_DECISIONS = (0, 2, 4, 6, 8, 10)


class BadForestError(OpsdError):
    """A model is damaged, or of a kind that `Forest` does not evaluate."""


@dataclass(frozen=True)
class Trees:
    """All trees end to end. A tree of n leaves has n - 1 splits; a child ~k is its tree's leaf k."""

    feature_names: list[str]
    objective: str
    averaged: bool
    leaf_counts: np.ndarray
    leaf_values: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    decisions: np.ndarray
    children: np.ndarray  # (split, 2): left, right
    visits: np.ndarray  # of each split, by training rows


def read_trees(text: str) -> Trees:
    body, end, _ = text.partition("\nend of trees")
    if not (body.startswith("tree") and end):
        raise BadForestError("this is not the whole text of a LightGBM model; save the model again")
    header, *trees = map(_fields, re.split(r"\nTree=", body))
    try:
        _refuse_other_kinds(header, trees)
        leaf_counts = np.array([int(tree["num_leaves"]) for tree in trees], np.int64)
        splits = leaf_counts - 1
        model = Trees(
            feature_names=header["feature_names"].split(" "),
            objective=header.get("objective", "custom"),
            averaged="average_output" in header,
            leaf_counts=leaf_counts,
            leaf_values=_numbers(trees, "leaf_value", leaf_counts, np.float64),
            features=_numbers(trees, "split_feature", splits, np.int64),
            thresholds=_numbers(trees, "threshold", splits, np.float64),
            decisions=_numbers(trees, "decision_type", splits, np.int64),
            children=np.stack(
                [_numbers(trees, f"{s}_child", splits, np.int64) for s in ("left", "right")], 1
            ),
            visits=_numbers(trees, "internal_count", splits, np.int64),
        )
        if len(model.feature_names) != int(header["max_feature_idx"]) + 1:
            raise ValueError("feature_names does not match max_feature_idx")
        if not np.isin(model.decisions, _NUMERICAL_DECISIONS).all():
            raise ValueError("unknown decision_type")
        return model
    except (KeyError, ValueError, OverflowError) as error:
        raise BadForestError(f"the LightGBM model text is damaged ({error}); save the model again") from None


def _fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.rstrip("\r").partition("=") for line in block.split("\n"))}


def _refuse_other_kinds(header: dict[str, str], trees: list[dict[str, str]]) -> None:
    kinds = {
        "several classes": header["num_tree_per_iteration"] != "1",
        "categorical splits": any(tree["num_cat"] != "0" for tree in trees),
        "linear trees": any(tree.get("is_linear", "0") != "0" for tree in trees),
        "no trees": not trees,
    }
    for kind, found in kinds.items():
        if found:
            raise BadForestError(f"Forest does not evaluate a model with {kind}; use LightGBM's own predict")
    if "tree_sizes" in header and len(header["tree_sizes"].split()) != len(trees):
        raise ValueError("the number of trees is not the header's")


def _numbers(trees: list[dict[str, str]], key: str, counts: np.ndarray, dtype: type) -> np.ndarray:
    arrays: list[np.ndarray] = [np.array(tree[key].split(), dtype) for tree in trees]
    if [len(array) for array in arrays] != counts.tolist():
        raise ValueError(f"{key} does not match num_leaves")
    return np.concatenate(arrays)
