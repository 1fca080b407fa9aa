"""An exported model of trees or prototypes, at work in Polars, XGBoost, CatBoost and scikit-learn.

It is the peer for speed, and the tests hold flowsieve's scores to it.
"""

import json
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import polars as pl
import xgboost
from scipy.special import softmax
from sklearn.metrics import pairwise_distances_argmin_min

# The height of a one-hot category among the prototypes.
HEIGHT = 2.0


class Bundle:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:start])
        self.card = json.loads(header.pop("__metadata__")["flowsieve"])
        self.classes = [name for name, _ in self.card["classes"]]
        self.weights = {}
        for name, tensor in header.items():
            first, last = tensor["data_offsets"]
            kind = np.float32 if tensor["dtype"] == "F32" else np.uint8
            self.weights[name] = np.frombuffer(content[start + first : start + last], kind).reshape(tensor["shape"])
        self.boosters: dict[str, Any] = {}
        for name, stored in self.weights.items():
            if name.endswith("booster"):
                self.boosters[name.removesuffix("booster")] = xgboost.Booster(model_file=bytearray(stored))
            if name.endswith("cbm"):
                self.boosters[name.removesuffix("cbm")] = catboost.CatBoost().load_model(blob=bytes(stored))

    def encode(self, rows: pl.DataFrame) -> np.ndarray:
        def slots(name: str, code: Any) -> list[pl.Expr]:
            if code == "raw":
                return [pl.col(name)]
            if "scaled" in code:
                scale, values = code["scaled"]["scale"], rows[name].cast(pl.Float64).to_numpy()
                values = np.copysign(np.log1p(np.abs(values)), values) if scale["log"] else values
                scaled = np.nan_to_num(np.interp(values, scale["knots"], scale["heights"]), nan=code["scaled"]["fill"])
                return [pl.lit(scaled), pl.col(name).is_null()][: 1 + code["scaled"]["flag"]]
            codes = {value: float(index) for index, value in enumerate(code.get("ordinal") or code["one_hot"])}
            known = pl.col(name).cast(pl.String).replace_strict(codes, default=len(codes), return_dtype=pl.Float32)
            known = pl.when(pl.col(name).is_not_null()).then(known)
            return [known] if "ordinal" in code else [known.eq_missing(float(slot)) for slot in range(len(codes) + 1)]

        encoder = self.card["encoder"]
        columns = [slot for feature in encoder["features"] for slot in slots(**feature)]
        columns += [pl.lit(0)] * (encoder["width"] - len(columns))
        return rows.select(column.cast(pl.Float32).alias(str(nth)) for nth, column in enumerate(columns)).to_numpy(order="c")

    def margins(self, x: np.ndarray, prefix: str = "") -> np.ndarray:
        booster = self.boosters.get(prefix)
        if isinstance(booster, catboost.CatBoost):
            return booster.predict(x, prediction_type="RawFormulaVal")
        return booster.inplace_predict(x, predict_type="margin") if booster else np.zeros((len(x), 1))

    def logits(self, rows: pl.DataFrame, x: np.ndarray) -> np.ndarray:
        margins = self.margins(x)
        return np.log(margins.clip(0) + 1e-4) if self.card["kind"] == "random_forest" else margins

    def points(self, x: np.ndarray) -> np.ndarray:
        codes, means, scales = self.weights["space"].T
        numbers = x[:, codes == 0]
        logs = np.copysign(np.log1p(np.abs(numbers)), numbers)
        logs -= means[codes == 0]
        logs *= scales[codes == 0]
        logs[np.isnan(logs)] = 0
        categories = zip(x[:, codes > 0].T, codes[codes > 0].astype(int), strict=True)
        one_hot = [HEIGHT * np.eye(n + 1, dtype=np.float32)[np.nan_to_num(values, nan=n).astype(int)] for values, n in categories]
        return np.hstack([logs, *one_hot])

    def score(self, rows: pl.DataFrame) -> pl.DataFrame:
        x, decision = self.encode(rows), self.card["decision"]
        benign, threshold, radius = decision["calibration"]["benign"], decision["threshold"], decision["radius"]
        logits = self.logits(rows, x)
        logits /= decision["calibration"]["temperature"]
        logits[:, benign] += decision["calibration"]["shift"]
        attacks = softmax(logits, axis=1)
        confidence, attacks[:, benign] = attacks[:, benign].copy(), 0
        score, likeliest = attacks.sum(1), attacks.argmax(1)
        novel: np.ndarray = np.zeros(len(x), bool)
        passed = score < threshold
        predicted, confidence = np.where(passed, benign, likeliest), np.where(passed, confidence, attacks.max(1))
        if radius:
            distance = pairwise_distances_argmin_min(self.points(x[passed]), self.weights["prototypes"])[1]
            remoteness = distance / (distance + radius)
            if len(self.classes) == 1:
                novel, score, confidence = remoteness >= threshold, remoteness, 1 - remoteness
            else:
                novel[passed] = remoteness >= 0.5
                score[novel] = threshold + (1 - threshold) * (2 * remoteness[remoteness >= 0.5] - 1)
            if decision["novel_as"] == "anomaly":
                predicted[novel], confidence[novel] = len(self.classes), score[novel]
            else:
                predicted[novel], confidence[novel] = likeliest[novel], attacks[novel].max(1)
        names = pl.Series([*self.classes, "anomaly"]).gather(predicted)
        return pl.DataFrame({"predicted": names, "confidence": confidence, "attack_score": score, "novel": novel})


def host_context(rows: pl.DataFrame) -> pl.DataFrame:
    """The same counts, but for flows that end in the same microsecond."""
    end = pl.col("ts") + pl.duration(microseconds=(pl.col("duration") * 1e6).round().cast(pl.Int64))
    failed = pl.col("dst_packets") < 1 + (pl.col("protocol") == "tcp").cast(pl.Int64)
    hosts = pl.col("src_ip", "dst_ip").cast(pl.Categorical).to_physical()
    flows = rows.lazy().select(hosts, "dst_port", end=end, failed=failed).with_row_index().sort("end").collect()

    def window(keys: list[str], period: str, **counts: pl.Expr) -> pl.LazyFrame:
        grouped = flows.lazy().sort(*keys, "end")
        counted = grouped.rolling("end", period=period, closed="none", group_by=keys).agg(**counts).select(*counts)
        return pl.concat([grouped.select("index"), counted], how="horizontal").sort("index").drop("index")

    peers, sources, ports = (pl.col(name).n_unique() for name in ("dst_ip", "src_ip", "dst_port"))
    pair = ["src_ip", "dst_ip", "dst_port"]
    flows = flows.with_columns(gap=(pl.col("end").shift(-1).over(pair) - pl.col("end")).dt.total_microseconds() / 1e6)
    jitter = pl.when(pl.len() > 1).then(pl.col("gap").std(ddof=0) / pl.col("gap").mean())
    share = pl.col("failed").mean()
    windows = [
        window(["src_ip"], "1m", src_flows_1m=pl.len(), src_peers_1m=peers, src_ports_1m=ports, src_failed_1m=share),
        window(["dst_ip"], "1m", dst_flows_1m=pl.len(), dst_peers_1m=sources, dst_failed_1m=share),
        window(["src_ip"], "1h", src_flows_1h=pl.len(), src_peers_1h=peers, src_ports_1h=ports),
        window(["dst_ip"], "1h", dst_peers_1h=sources),
        window(pair, "1h", pair_flows_1h=pl.len(), pair_gap=pl.col("gap").last(), pair_jitter=jitter),
    ]
    return pl.concat([rows, *pl.collect_all(windows)], how="horizontal")
