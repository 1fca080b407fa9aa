"""Times flowsieve beside the peers of speed.py, case by case in one run, and prints a table.

Usage: compare.py DATA_DIR [CASE...]. BENCH_SCALE and BENCH_SEED choose the inputs, as in inputs.py.
Our commands are timed whole, start-up included; the peers' start-up is not counted.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("FLOWSIEVE_BINARY", str(HERE.parent / "target/release/flowsieve"))
SCALE, SEED = os.environ.get("BENCH_SCALE", "1"), os.environ.get("BENCH_SEED", "0")
# These slow numpy, and so would flatter us.
PEER_ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}


class Timing(NamedTuple):
    step: str
    seconds: float
    peak_mib: int | None = None
    how: str = ""


def json_lines(*command: str | Path) -> list[dict[str, Any]]:
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=PEER_ENVIRONMENT, cwd=HERE.parent)
    return [json.loads(line) for line in done.stdout.splitlines()]


def command(*arguments: str, lake: Path | None = None) -> Timing:
    """The best of three runs, each in a folder that is empty but for a copy of `lake`."""
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            if lake:
                shutil.copytree(lake, Path(folder) / "lake", copy_function=os.link)
            start = time.perf_counter()
            process = subprocess.Popen([BINARY, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            runs.append(Timing("", time.perf_counter() - start, usage.ru_maxrss // 1024))
            if status:
                sys.exit(f"flowsieve {' '.join(arguments)} failed")
    return min(runs)


def copy(query: str) -> Timing:
    return command("sql", f"COPY ({query}) TO 'out.parquet'")


def csv(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "flows.csv"), "--into", "flows")


def pcap(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "capture.pcap"), "--into", "flows")


def zeek_tsv(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "conn.log"), "--into", "flows")


def zeek_json(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "conn.json"), "--into", "flows")


def smote(inputs: Path) -> Iterator[Timing]:
    yield copy(f"SELECT * FROM smote('{inputs}/classes.parquet', rows => {int(1e6 * float(SCALE)) // 10})")


def knn(inputs: Path) -> Iterator[Timing]:
    yield copy(f"SELECT * FROM neighbors('{inputs}/points.parquet', k => 10)")


def gated_cnn(inputs: Path) -> Iterator[Timing]:
    for line in json_lines("cargo", "bench", "-q", "--bench", "gated_cnn", "--", inputs / "classes.parquet"):
        yield Timing(line["step"], line["seconds"])


def run(*arguments: str | Path) -> None:
    subprocess.run([BINARY, *arguments], check=True, stdout=subprocess.DEVNULL, env={"FLOWSIEVE_LOG": "error"})


def trained(inputs: Path, name: str, model: str) -> Path:
    """Writes NAME.parquet and NAME-MODEL.safetensors, which the peers read too. Returns the lake that holds both.

    `flows` is flows.csv, for a model without host context. `hosts` is simulated, for a model with it.
    """
    lake, source = inputs / f"lake-{name}", inputs / ("flows.csv" if name == "flows" else "simulated.parquet")
    if not source.exists():
        run("simulate", "--flows", str(int(1e6 * float(SCALE))), "--seed", SEED, "--output", source)
    # A forest of 16 classes takes minutes to grow on more.
    sample = 20_000 if model == "random_forest" else 100_000
    settings = {"data": source, "model": model, "detector.train_rows": sample, "detector.context": str(name == "hosts").lower()}
    run("run", "table", "--lake", lake, "--until", "detector", *(f"--set={key}={value}" for key, value in settings.items()))
    run("models", "export", "detector", inputs / f"{name}-{model}.safetensors", "--lake", lake)
    if not (inputs / f"{name}.parquet").exists():
        rows = "SELECT * EXCLUDE (row_id, source_file, sensor) FROM raw ORDER BY row_id"
        run("sql", f"COPY ({rows}) TO '{inputs}/{name}.parquet'", "--lake", lake)
    return lake


def forest(inputs: Path) -> Iterator[Timing]:
    for model in ("xgboost", "sieve", "random_forest", "catboost"):
        trained(inputs, "flows", model)
        files = [inputs / name for name in (f"flows-{model}.safetensors", "flows.parquet", f"flows-{model}.f32")]
        yield Timing(f"of {model}", json_lines("cargo", "bench", "-q", "--bench", "forest", "--", *files)[0]["seconds"])


def trained_hyperids(inputs: Path, name: str) -> Path:
    """Writes NAME.parquet and NAME-hyperids.safetensors, with the sizes of `paper_small`. Returns the lake.

    `windows` is simulated, with times. `alone` is flows.csv without them.
    """
    lake, source = inputs / f"lake-{name}", inputs / f"{name}.parquet"
    if name == "windows" and not source.exists():
        run("simulate", "--flows", str(int(1e6 * float(SCALE))), "--seed", SEED, "--output", source)
    if not source.exists():
        run("ingest", inputs / "flows.csv", "--into", "rows", "--lake", lake)
        rows = "SELECT * EXCLUDE (ts, row_id, source_file, sensor) FROM rows ORDER BY row_id"
        run("sql", f"COPY ({rows}) TO '{source}'", "--lake", lake)
    own = {"fused_width": 128, "epochs": 2, **({"catboost": "false", "xgboost": "false"} if name == "alone" else {})}
    settings = {"data": source, "model": "hyperids", "detector.train_rows": 50_000}
    settings |= {f"detector.settings.hyperids.{key}": value for key, value in own.items()}
    run("run", "table", "--lake", lake, "--until", "detector", *(f"--set={key}={value}" for key, value in settings.items()))
    run("models", "export", "detector", inputs / f"{name}-hyperids.safetensors", "--lake", lake)
    return lake


def hyperids(inputs: Path) -> Iterator[Timing]:
    for name in ("windows", "alone"):
        files = [inputs / f"{name}-{file}" for file in ("hyperids.safetensors", "network.parquet", "hyperids.f32")]
        lake = trained_hyperids(inputs, name)
        run("sql", f"COPY (SELECT * FROM raw ORDER BY row_id LIMIT 51200) TO '{files[1]}'", "--lake", lake)
        for line in json_lines("cargo", "bench", "-q", "--bench", "hyperids", "--", *files):
            yield Timing(f"{name} {line['step']}", line["seconds"])


def hyperids_whole(inputs: Path) -> Iterator[Timing]:
    trained_hyperids(inputs, "windows")
    return each_interface(inputs, "windows", "hyperids")


def gqpso(inputs: Path) -> Iterator[Timing]:
    lake, data = inputs / "lake-ton-iot", Path(sys.argv[1]).resolve() / "ton-iot"
    run("run", "ton-iot", f"--set=data={data}", "--until", "flows", "--lake", lake)
    names = "SELECT feature FROM select_features(flows, method => 'variation')"
    columns = ", ".join(subprocess.check_output([BINARY, "sql", names, "--format=csv", "--lake", lake], text=True).split()[1:])
    run("sql", f"COPY (SELECT {columns}, label FROM flows WHERE split = 'train') TO '{inputs}/ton-iot.parquet'", "--lake", lake)
    yield copy(f"SELECT * FROM select_features('{inputs}/ton-iot.parquet', method => 'gqpso')")


def each_interface(inputs: Path, name: str, model: str) -> Iterator[Timing]:
    lake, rows, bundle = inputs / f"lake-{name}", f"{inputs}/{name}.parquet", f"{inputs}/{name}-{model}.safetensors"
    # The peer compares its verdicts with this file's.
    yield command("score", bundle, rows, "-o", f"{inputs}/{name}-scored.parquet")._replace(how="score")
    yield command("sql", f"COPY (SELECT * FROM predict('{rows}')) TO 'out.parquet'", "--lake", str(lake))._replace(how="predict")
    (inputs / "stage.yaml").write_text("stages: { scored: { score: { on: table.raw, model: table.detector } } }")
    yield command("run", f"{inputs}/stage.yaml", lake=lake)._replace(how="stage")


def sieve(inputs: Path) -> Iterator[Timing]:
    trained(inputs, "flows", "sieve")
    return each_interface(inputs, "flows", "sieve")


def sieve_context(inputs: Path) -> Iterator[Timing]:
    trained(inputs, "hosts", "sieve")
    return each_interface(inputs, "hosts", "sieve")


CASES = {case.__name__: case for case in (csv, pcap, zeek_tsv, zeek_json, smote, knn, gqpso, forest, sieve, sieve_context)}
CASES |= {case.__name__: case for case in (gated_cnn, hyperids, hyperids_whole)}


def main() -> None:
    inputs = Path(BINARY).parents[1] / "bench-inputs" / f"{SCALE}-{SEED}"
    if not (inputs / "conn.json").exists():
        json_lines(sys.executable, HERE / "inputs.py", Path(sys.argv[1]).resolve(), inputs, SCALE, SEED)
    print("| Case | flowsieve | Peak memory | Fastest peer | Its time | Ratio |\n|---|---|---|---|---|---|", flush=True)
    for name in sys.argv[2:] or CASES:
        ours = list(CASES[name](inputs))
        peers = json_lines(sys.executable, HERE / "speed.py", inputs, name)
        for step, seconds, peak_mib, how in ours:
            peer = max((peer for peer in peers if step in peer["peer"]), key=lambda peer: peer["per_second"])
            memory = f"{peak_mib} MiB" if peak_mib else ""
            cells = [f"{name} {step}{how}".strip(), f"{seconds:.2f} s", memory, peer["peer"], f"{peer['seconds']:.2f} s"]
            print("|", " | ".join(cells), f"| {peer['seconds'] / seconds:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
