"""DFE-GQPSO with numpy and scikit-learn: the same swarm, sample size, bins and tree as `select_features`."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier


def binned(column: pd.Series) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        ranks = {value: rank for rank, value in enumerate(column.fillna("").value_counts().index[:63])}
        return column.fillna("").map(ranks).fillna(63).to_numpy()
    values = column.dropna()
    edges = np.unique(values if values.nunique() <= 63 else values.quantile(np.arange(1, 63) / 63, interpolation="lower"))
    return np.where(column.isna(), 0, 1 + np.searchsorted(edges, column.to_numpy(float, na_value=np.nan)))


class Judge:
    def __init__(self, features: pd.DataFrame, labels: pd.Series, rows: int = 20_000) -> None:
        if len(labels) > rows:
            features, _, labels, _ = train_test_split(features, labels, train_size=rows, stratify=labels, random_state=0)
        x, y = np.column_stack([binned(features[name]) for name in features]).astype(np.float32), pd.factorize(labels)[0]
        order = np.argsort(y, kind="stable")
        self.halves = [(np.asfortranarray(x[half]), y[half]) for half in (order[::2], order[1::2])]

    def accuracy(self, subset: np.ndarray) -> float:
        tree, correct = DecisionTreeClassifier(max_depth=12, min_samples_split=8, random_state=0), []
        for grown, scored in (self.halves, self.halves[::-1]):
            tree.fit(grown[0][:, subset], grown[1], check_input=False)
            correct.append(tree.predict(scored[0][:, subset], check_input=False) == scored[1])
        return np.concatenate(correct).mean()


def search(judge: Judge, particles: int = 50, iterations: int = 100, weight: float = 0.95) -> tuple[np.ndarray, list[float]]:
    """The fittest subset, and the convergence curve. A subset is judged only once, and on all cores."""
    random, known = np.random.default_rng(0), dict[bytes, float]()
    x = random.random((particles, judge.halves[0][0].shape[1]))
    x[0] = 1
    bests, merits, curve = x.copy(), np.full(particles, -np.inf), []

    def fitness(subset: np.ndarray) -> float:
        return weight * judge.accuracy(subset) + (1 - weight) * (1 - subset.mean()) if subset.any() else -1

    with Parallel(n_jobs=-1, prefer="threads") as parallel:
        for iteration in range(iterations + 1):
            new = {subset.tobytes(): subset for subset in x > 0.5 if subset.tobytes() not in known}
            known.update(zip(new, parallel(delayed(fitness)(subset) for subset in new.values()), strict=True))
            found = np.array([known[subset.tobytes()] for subset in x > 0.5])
            bests[found >= merits], merits = x[found >= merits] > 0.5, np.maximum(found, merits)
            curve.append(merits.max())
            share, beta = random.random(x.shape), 1 - 0.5 * iteration / iterations
            reach = beta * abs(bests.mean(0) - x) * random.exponential(size=x.shape) * random.choice([-1, 1], x.shape)
            x = (share * bests + (1 - share) * bests[merits.argmax()] + reach + random.normal(0, 0.2, x.shape)).clip(0, 1)
    return bests[merits.argmax()] > 0.5, curve
