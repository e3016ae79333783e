import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsd.science.forest import BadForestError, Forest, evaluator
from opsd.science.forest.packing import load_packed, save_packed

TINY = float(np.float32(1e-35))  # LightGBM's bound on what counts as zero
AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, TINY, -TINY, TINY / 2, -2 * TINY, 1e30]
NAMES = ["ir105", "wv063", "cloud mask", "height"]


def samples(count=600, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, len(NAMES)))
    target = np.sin(3 * rows[:, 0]) + rows[:, 1] * rows[:, 2] + rng.normal(size=count) / 5
    rows[rng.random(rows.shape) < 0.1] = 0
    rows[rng.random(rows.shape) < [0.1, 0.1, 0, 0]] = np.nan
    return rows, target


def train(rounds=10, label=None, count=600, **parameters):
    rows, target = samples(count)
    data = lightgbm.Dataset(rows, label(target) if label else target, feature_name=NAMES)
    return lightgbm.train({"verbose": -1, "num_threads": 1, "min_data_in_leaf": 3} | parameters, data, rounds)


@pytest.fixture(scope="module")
def booster():
    return train()


@pytest.fixture(scope="module")
def forest(booster):
    return Forest.from_lightgbm(booster)


def random_tree(rng, leaves, features, thresholds):
    """The text of a tree grown as LightGBM grows them, by splitting one leaf after another."""
    children, owners = np.zeros((leaves - 1, 2), int), {}
    for split in range(leaves - 1):
        leaf = int(rng.choice([split, rng.integers(split + 1)]))  # half of the time the newest: deep trees
        if leaf in owners:
            children[owners[leaf]] = split
        children[split] = ~leaf, ~(split + 1)
        owners[leaf], owners[split + 1] = (split, 0), (split, 1)
    fields = {
        "num_leaves": [leaves],
        "num_cat": [0],
        "split_feature": rng.integers(features, size=leaves - 1),
        "threshold": rng.choice(thresholds, leaves - 1),
        "decision_type": 2 * rng.integers(rng.integers(1, 7), size=leaves - 1),
        "left_child": children[:, 0],
        "right_child": children[:, 1],
        "leaf_value": rng.normal(size=leaves),
        "internal_count": rng.integers(rng.integers(1, 4), size=leaves - 1),
    }
    return "".join(f"{key}={' '.join(map(str, values))}\n" for key, values in fields.items())


def model_text(trees, features):
    header = (
        f"tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\n"
        f"max_feature_idx={features - 1}\nobjective=regression\n"
        f"feature_names={' '.join(f'f{k}' for k in range(features))}\n"
        f"feature_infos={' '.join(['none'] * features)}\n\n"
    )
    return header + "".join(f"Tree={k}\n{tree}\n\n" for k, tree in enumerate(trees)) + "end of trees\n"


@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    leaf_counts=st.lists(st.sampled_from([1, 2, 3, 31, 128, 129, 900]), min_size=1, max_size=4),
    features=st.integers(1, 5),
    distinct=st.sampled_from([3, 255, 2000]),
    count=st.sampled_from([1, 7, 8, 100, 1100]),
    dtype=st.sampled_from([np.float32, np.float64]),
    threads=st.integers(1, 3),
)
def test_any_trees_give_lightgbms_result_to_the_last_bit(
    seed, leaf_counts, features, distinct, count, dtype, threads
):
    rng = np.random.default_rng(seed)
    thresholds = np.append(rng.normal(size=distinct).astype(dtype), [0, TINY, -TINY, np.inf, 1e30])
    text = model_text([random_tree(rng, leaves, features, thresholds) for leaves in leaf_counts], features)
    on = thresholds.astype(dtype)
    kinds = [on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf), np.array(AWKWARD, dtype)]
    rows = np.choose(
        rng.integers(4, size=(count, features)), [rng.choice(k, (count, features)) for k in kinds]
    )

    expected = lightgbm.Booster(model_str=text).predict(rows)

    np.testing.assert_array_equal(Forest.from_text(text).predict(rows, threads=threads), expected)


def test_nodes_too_wide_for_32_bits(tmp_path):
    rng = np.random.default_rng(0)
    text = model_text([random_tree(rng, 5000, 300, rng.normal(size=50))], 300)
    rows = rng.normal(size=(1100, 300))
    Forest.from_text(text).save(tmp_path / "wide")

    assert load_packed(tmp_path / "wide").nodes.dtype == np.uint64
    expected = lightgbm.Booster(model_str=text).predict(rows)
    np.testing.assert_array_equal(Forest.load(tmp_path / "wide").predict(rows), expected)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"max_bin": 2000, "num_leaves": 500, "count": 4000, "min_data_in_bin": 1},
        {"min_data_in_leaf": 5000},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5, "reg_sqrt": True},
        {"boosting": "dart"},
        {"objective": "regression_l1"},
        {"objective": "huber"},
        {"objective": "quantile", "reg_sqrt": True},
        {"objective": lambda predicted, data: (predicted - data.get_label(), np.ones_like(predicted))},
        {"objective": "binary", "sigmoid": 0.7, "label": lambda target: target > 0},
        {"objective": "cross_entropy", "label": lambda target: target > 0},
        {"objective": "cross_entropy_lambda", "label": lambda target: target > 0},
        {"objective": "poisson", "label": np.abs},
        {"objective": "gamma", "label": np.abs},
        {"objective": "tweedie", "label": np.abs},
    ],
    ids=lambda parameters: "-".join(v if isinstance(v, str) else k for k, v in parameters.items()),
)
def test_trained_models_match_lightgbm_after_saving(parameters, tmp_path):
    booster = train(**parameters)
    rows = np.vstack([samples(1100, seed=1)[0], np.random.default_rng(0).choice(AWKWARD, (200, 4))])
    Forest.from_lightgbm(booster).save(tmp_path / "model")

    np.testing.assert_allclose(
        Forest.load(tmp_path / "model").predict(rows), booster.predict(rows), rtol=1e-14
    )


def test_trees_after_the_best_iteration_are_left_out():
    booster, rows = train(), samples()[0]
    booster.best_iteration = 4
    predicted = Forest.from_lightgbm(booster).predict(rows)

    np.testing.assert_array_equal(predicted, booster.predict(rows))
    assert not np.allclose(predicted, booster.predict(rows, num_iteration=10))


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=1)[::-3, ::2],
        lambda rows: rows.astype(np.float16),
        lambda rows: np.nan_to_num(rows).astype(int),
        lambda rows: rows.tolist(),
        lambda rows: pd.DataFrame(rows, columns=NAMES),
        lambda rows: pd.DataFrame(rows).astype({0: "Float64", 1: "float32", 2: bool, 3: "int8"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Usage of np.ndarray subset")
def test_input_is_converted_as_lightgbm_converts_it(booster, forest, convert):
    rows = convert(samples(seed=1)[0])
    np.testing.assert_array_equal(forest.predict(rows), booster.predict(rows))


@pytest.mark.parametrize("threads", [0, 1, 2, 5])
def test_blocks_and_threads_keep_the_rows_in_order(booster, forest, threads):
    rows = samples(2 * evaluator.BLOCK_ROWS + 1, seed=2)[0]
    np.testing.assert_array_equal(forest.predict(rows, threads=threads), booster.predict(rows))


def test_no_rows_give_no_predictions(forest):
    assert forest.predict(np.empty((0, 4)), threads=2).shape == (0,)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros((2, 3)), r"\(rows, 4\), not \(2, 3\)"),
        (np.zeros((2, 5)), r"\(rows, 4\), not \(2, 5\)"),
        (np.zeros(4), r"\(rows, 4\), not \(4,\)"),
        (np.ma.zeros((2, 4)), "masked"),
        (pd.DataFrame(np.zeros((2, 4)), columns=NAMES[::-1]), "another order"),
        (pd.DataFrame(np.zeros((2, 4)), columns=NAMES).astype({"height": "category"}), "height"),
    ],
)
def test_input_that_would_give_wrong_numbers_is_refused(forest, rows, message):
    with pytest.raises(ValueError, match=message):
        forest.predict(rows)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"linear_tree": True}, "linear trees"),
        ({"objective": "multiclass", "num_class": 2, "label": lambda target: target > 0}, "several classes"),
    ],
)
def test_other_kinds_of_model_are_refused(parameters, message):
    with pytest.raises(BadForestError, match=message):
        Forest.from_lightgbm(train(**parameters))


def test_categorical_splits_are_refused():
    kinds = np.arange(600)[:, None] % 3
    data = lightgbm.Dataset(kinds, kinds[:, 0] == 1, categorical_feature=[0])
    with pytest.raises(BadForestError, match="categorical splits"):
        Forest.from_lightgbm(lightgbm.train({"verbose": -1}, data, 1))


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: text.index("Tree=5")],
        lambda text: text[: text.index("Tree=5")] + text[text.index("Tree=6") :],
        lambda text: text.replace("objective=regression", "objective=unheard_of"),
        lambda text: text.replace("max_feature_idx=3", "max_feature_idx=4"),
        lambda text: text.replace("num_leaves=31", "num_leaves=30", 1),
        lambda text: text.replace("leaf_value=", "leaf_value=x", 1),
        lambda text: text.replace("split_feature=", "split_feature=9", 1),
        lambda text: text.replace("decision_type=", "decision_type=9", 1),
        lambda text: text.replace("\nthreshold=", "\nthreshld=", 1),
        lambda text: text.replace(" -5", " -6"),
    ],
)
def test_damaged_text_is_refused(booster, damage):
    with pytest.raises(BadForestError):
        Forest.from_text(damage(booster.model_to_string()))


def test_text_with_windows_line_ends_is_read_without_importing_lightgbm(booster):
    script = (
        "import sys; from opsd.science.forest import Forest\n"
        "print(Forest.from_text(sys.stdin.buffer.read().decode()).predict([[1.0, 2, 3, 4]])[0])\n"
        "sys.exit('lightgbm' in sys.modules)"
    )
    text = booster.model_to_string().replace("\n", "\r\n").encode()
    printed = subprocess.check_output([sys.executable, "-c", script], input=text)
    assert float(printed) == booster.predict([[1.0, 2, 3, 4]])[0]


@pytest.mark.filterwarnings("ignore")  # NumPy's, about the damaged headers
def test_a_damaged_file_is_refused_or_means_the_same(forest, tmp_path):
    path, rows = tmp_path / "model", samples(20)[0]
    forest.save(path)
    whole, expected = path.read_bytes(), forest.predict(rows)
    for position in [*range(0, 600, 2), *range(600, len(whole), 97)]:
        path.write_bytes(whole[:position])
        with pytest.raises(BadForestError):
            Forest.load(path)
        path.write_bytes(
            whole[:position] + bytes([whole[position] ^ 1 << position % 7]) + whole[position + 1 :]
        )
        try:
            np.testing.assert_array_equal(Forest.load(path).predict(rows), expected)
        except BadForestError:
            continue


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("nodes", 0, 2**32 - 1),  # a child outside the tree
        ("nodes", 1, 1),  # a way back to the root
        ("nodes", -1, 0),
        ("leaf_starts", 1, 10**9),
        ("leaf_starts", 1, 0),
        ("threshold_starts", 1, 1),
        ("threshold_starts", 2, -1),
        ("features", 1, 4),
        ("features", 1, -1),
        ("shifts", 0, 8),
        ("shifts", 1, 64),
        ("divisor", 0, 0),
    ],
)
def test_a_file_with_the_right_checksum_still_cannot_index_out_of_bounds(
    forest, tmp_path, name, index, value
):
    forest.save(tmp_path / "model")
    packed = load_packed(tmp_path / "model")
    changed = getattr(packed, name).copy()
    changed[index] = value
    save_packed(packed._replace(**{name: changed}), tmp_path / "changed")

    with pytest.raises(BadForestError, match="damaged"):
        Forest.load(tmp_path / "changed")


def test_foreign_missing_and_newer_files_are_named(booster, forest, tmp_path):
    booster.save_model(tmp_path / "text")
    np.save(tmp_path / "array.npy", np.zeros(3))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    forest.save(tmp_path / "newer")
    np.load(tmp_path / "newer", mmap_mode="r+")["version"] = 2
    causes = dict.fromkeys(["text", "array.npy", "pickle.npy"], "not a packed forest")
    for name, cause in (causes | {"absent": "cannot be read", "newer": "format 2"}).items():
        with pytest.raises(BadForestError, match=f"{name} .*{cause}"):
            Forest.load(tmp_path / name)


def test_saving_over_a_mapped_file_leaves_the_loaded_forest_whole(booster, forest, tmp_path):
    rows = samples()[0]
    forest.save(tmp_path / "model")
    loaded = Forest.load(tmp_path / "model")
    Forest.from_lightgbm(train(rounds=1)).save(tmp_path / "model")

    np.testing.assert_array_equal(loaded.predict(rows), booster.predict(rows))
    assert loaded.feature_names == booster.feature_name()
