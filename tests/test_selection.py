"""`select_features` by GQPSO."""

import numpy as np
import pandas as pd
import pytest
from gqpso import Judge, search

PLANTED = ["service", "x03", "x11", "x17", "x18"]


def planted(seed, rows=6000):
    """Five of 31 columns decide the class: two only together, and one by being missing."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.lognormal(size=(rows, 30)), columns=[f"x{nth:02}" for nth in range(30)])
    table["service"], table["x11"] = random.choice(["a", "b", "c"], rows), table.x11.mask(random.random(rows) < 0.2)
    rules = [table.x11.isna(), table.service == "b", table.x03 > 2, (table.x17 > 1) & (table.x18 < 1.5)]
    label = np.select(rules, ["missing", "service", "large", "both"], "benign")
    return table.assign(label=np.where(random.random(rows) < 0.03, random.permutation(label), label))


@pytest.mark.parametrize("seed", range(3))
def test_planted_features_are_recovered_from_noise(flowsieve, seed):
    planted(seed).to_parquet(flowsieve.folder / "t.parquet")
    attractor = ["mixed", "global"][seed % 2]
    found = flowsieve.frame(f"SELECT * FROM select_features('t.parquet', method => 'gqpso', attractor => '{attractor}')")
    # A noise column stays if luck gives the tree ten more rows of the 6,000 with it.
    assert set(PLANTED) <= set(found.feature[found.selected]) and found.selected.sum() <= 6 and len(found) == 31
    assert found.score[:5].min() > 0.8 and found.selected.is_monotonic_decreasing


def test_the_curve_rises_to_the_fitness_that_scikit_learn_gives_the_subset(flowsieve):
    table = planted(7)
    table.to_parquet(flowsieve.folder / "t.parquet")
    table.sample(frac=1, random_state=0).to_parquet(flowsieve.folder / "shuffled.parquet")
    call = "SELECT * FROM select_features('{}.parquet', method => 'gqpso', particles => 20, iterations => 40, weight => 0.9{})"
    found, curve = flowsieve.frame(call.format("t", "")), flowsieve.frame(call.format("t", ", curve => true"))
    assert curve.iteration.tolist() == list(range(41)) and curve.fitness.is_monotonic_increasing
    np.testing.assert_allclose(curve.fitness, 0.9 * curve.accuracy + 0.1 * (1 - curve.features / 31))
    assert curve.fitness.iloc[-1] > curve.fitness[0] + 0.01 and curve.features.iloc[-1] == found.selected.sum()

    features = table.drop(columns="label")
    judge = Judge(features, table.label)
    assert judge.accuracy(features.columns.isin(found.feature[found.selected])) == pytest.approx(
        curve.accuracy.iloc[-1], abs=0.02
    )
    assert search(judge, 10, 10, 0.9)[1][-1] < curve.fitness.iloc[-1] + 0.02
    assert flowsieve.json("sql", call.format("shuffled", ""), "--threads", 1) == found.to_dict("records")


def test_arguments_and_rows_that_cannot_work_are_refused(flowsieve):
    planted(0, 50).to_parquet(flowsieve.folder / "t.parquet")
    for call, message, exit in (
        ("'t.parquet', particles => 5", "method => 'gqpso'", 3),
        ("'t.parquet', method => 'gqpso', particles => 0", "from 1 to 1000", 3),
        ("'t.parquet', method => 'gqpso', weight => 2", "from 0 to 1", 3),
        ("(SELECT * FROM 't.parquet' WHERE label = 'benign'), method => 'gqpso'", "two classes", 1),
    ):
        assert message in flowsieve("sql", f"SELECT * FROM select_features({call})", exit=exit).stderr
