"""An exported HyperIDS in PyTorch, CatBoost and XGBoost.

It is the peer for speed, and the tests hold flowsieve's scores to it.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from bundle import Bundle
from scipy.special import softmax
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


class Inserted(NamedTuple):
    """Flows with their hyperedges."""

    x: Tensor
    neighbors: Tensor
    links: Tensor

    def __call__(self, rows: Tensor) -> "Inserted":
        return Inserted(*(part[rows] for part in self))


class Hypergraph:
    def __init__(self, vertices: Tensor, k: int) -> None:
        self.vertices, self.k, count = vertices, k, len(vertices)
        distances, neighbors = self.nearest(vertices)
        self.sigma = distances.mean()
        members = torch.cat([neighbors, torch.arange(count)[:, None]], 1).ravel()
        edges = torch.arange(count).repeat_interleave(k + 1)
        weights = self.weights(distances)[edges]
        self.degrees = torch.zeros(count).index_add(0, members, weights)
        # Dv^-½ H (W De^-1)^½, times its own transpose.
        entries = (weights / (k + 1) / self.degrees[members]).sqrt()
        half = torch.sparse_coo_tensor(torch.stack([members, edges]), entries, (count, count), check_invariants=True)
        self.propagation = torch.sparse.mm(half, half.T).coalesce()

    def nearest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A vertex that equals a flow is not its neighbour."""
        found = []
        for block in x.split(1024):
            neighbors = torch.cdist(block.double(), self.vertices.double()).topk(self.k + 1, largest=False).indices
            distances = (self.vertices[neighbors] - block[:, None]).norm(dim=2)
            # Equal but for the rounding of this encoder.
            kept = torch.arange(self.k) + (distances[:, :1] < 1e-6)
            found.append((distances.gather(1, kept), neighbors.gather(1, kept)))
        return torch.cat([part[0] for part in found]), torch.cat([part[1] for part in found])

    def weights(self, distances: Tensor) -> Tensor:
        return (1 + (-((distances / self.sigma) ** 2)).exp().sum(1)) / (self.k + 1)

    def insert(self, x: Tensor) -> Inserted:
        distances, neighbors = self.nearest(x)
        return Inserted(x, neighbors, (self.weights(distances)[:, None] / self.degrees[neighbors]).sqrt() / (self.k + 1))


class Network(nn.Module):
    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        settings, weights = bundle.card["settings"], {name: torch.tensor(array) for name, array in bundle.weights.items()}
        width, self.skip, self.dropout = settings["width"], settings["skip"], nn.Dropout(settings["hgnn_dropout"])

        def linear(name: str) -> nn.Linear:
            layer = nn.Linear(*weights[f"{name}.weight"].shape)
            layer.load_state_dict({"weight": weights[f"{name}.weight"].T, "bias": weights[f"{name}.bias"]})
            return layer

        self.graph = Hypergraph(weights["vertices"], settings["neighbors"])
        self.propagated = self.graph.propagation @ self.graph.vertices
        self.hgnn = nn.ModuleList(linear(f"hgnn{nth}") for nth in range(len(settings["hgnn_widths"])))
        self.input, self.structure, self.time, self.gate, self.head = map(linear, ("input", "structure", "time", "gate", "head"))
        angles = torch.arange(settings["window"])[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], 2).flatten(1))
        block = nn.TransformerEncoderLayer(
            width, settings["heads"], settings["feed_forward"], settings["dropout"], batch_first=True
        )
        self.encoder = nn.TransformerEncoder(block, settings["layers"], enable_nested_tensor=False)
        for nth, block in enumerate(self.encoder.layers):
            own = {name.removeprefix(f"block{nth}_"): values.t() for name, values in weights.items() if values.dim() < 3}
            names = {
                "self_attn.out_proj": "merge",
                "linear1": "expand",
                "linear2": "contract",
                "norm1": "norm1",
                "norm2": "norm2",
            }
            state = {}
            for part in ("weight", "bias"):
                state[f"self_attn.in_proj_{part}"] = torch.cat([own[f"{name}.{part}"] for name in ("query", "key", "value")])
                state |= {f"{theirs}.{part}": own[f"{ours}.{part}"] for theirs, ours in names.items()}
            block.load_state_dict(state)

    def stored(self) -> list[Tensor]:
        """All stored vertices at the input of each layer."""
        kind = self.head.weight.dtype
        layers = [self.graph.vertices.to(kind)]
        for nth, layer in enumerate(self.hgnn[:-1]):
            propagated = self.graph.propagation @ layers[-1].float() if nth else self.propagated
            layers.append(self.dropout(layer(propagated.to(kind)).relu()))
        return layers

    def embed(self, flows: Inserted, stored: list[Tensor] | None = None) -> Tensor:
        x, neighbors, links = flows
        if stored is None and len(self.hgnn) == 2:
            # A step of training needs only its flows' neighbours.
            used, neighbors = neighbors.unique(return_inverse=True)
            stored = [self.graph.vertices[used], self.dropout(self.hgnn[0](self.propagated[used]).relu())]
        for layer, vertices in zip(self.hgnn, stored or self.stored(), strict=True):
            gathered = embedding_bag(neighbors, vertices, per_sample_weights=links.to(vertices.dtype), mode="sum")
            x = self.dropout(layer(x.to(vertices.dtype) / (self.graph.k + 1) + gathered).relu())
        return torch.cat([x, flows.x.to(x.dtype)], 1) if self.skip else x

    def forward(self, embedded: Tensor, asked: Tensor) -> Tensor:
        """From windows of embeddings to the fused embeddings of the tokens that are asked for."""
        length = embedded.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, dtype=self.positions.dtype)
        encoded = self.encoder(self.input(embedded) + self.positions[:length], mask=mask, is_causal=True)
        structure, time = self.structure(embedded[asked]), self.time(encoded[asked])
        return time.lerp(structure, self.gate(torch.cat([structure, time], 1)).sigmoid())


def windows(rows: pl.DataFrame, layout: dict[str, Any] | None) -> tuple[Tensor, Tensor]:
    """Each window's rows, and which of them it scores. It is flowsieve's order where no two flows tie in their times."""
    if layout is None:
        return torch.arange(len(rows))[:, None], torch.ones(len(rows), 1, dtype=torch.bool)
    length, stride = layout["frame"]["length"], layout["frame"]["stride"]
    if layout["order"] == "time":
        end = pl.col("ts").dt.epoch("us") + (pl.col("duration") * 1e6 + 0.5).cast(pl.Int64)
        ordered = rows.select("ts", end=end, stretch=end // 3_600_000_000).with_row_index().sort("end", "ts")
    else:
        ordered = rows.select(stretch=pl.col("row_id") // 4000, end="row_id").with_row_index().sort("end")
    places, asked = [], []
    for stretch in ordered.partition_by("stretch"):
        starts = np.arange(0, max(len(stretch) - length + stride, 1), stride)[:, None]
        positions = starts + np.arange(length)
        places.append(stretch["index"].to_numpy()[positions.clip(max=len(stretch) - 1)])
        asked.append((positions < len(stretch)) & ((starts == 0) | (np.arange(length) >= length - stride)))
    return torch.tensor(np.vstack(places).astype(np.int64)), torch.tensor(np.vstack(asked))


def batches(places: Tensor, asked: Tensor, order: Tensor, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Of about this many scored rows."""
    return ((places[some], asked[some]) for some in order.split(round(rows * len(asked) / int(asked.sum()))))


def train(network: Network, flows: Inserted, labels: Tensor, places: Tensor, asked: Tensor, bf16: bool) -> int:
    """One epoch."""
    adam = torch.optim.Adam(network.train().parameters(), 1e-3, fused=True)
    for rows, scored in batches(places, asked, torch.randperm(len(places)), 256):
        with torch.autocast("cpu", enabled=bf16):
            fused = network(network.embed(flows(rows.ravel())).unflatten(0, rows.shape), scored)
            loss = nn.functional.cross_entropy(network.head(fused), labels[rows[scored]])
        adam.zero_grad()
        loss.backward()
        adam.step()
    return len(labels)


@torch.inference_mode()
def fuse(network: Network, flows: Inserted, places: Tensor, asked: Tensor) -> Tensor:
    stored = network.eval().stored()
    embedded = torch.cat([network.embed(flows(rows), stored) for rows in torch.arange(len(flows.x)).split(4096)])
    fused = torch.empty(len(embedded), network.head.in_features)
    for rows, scored in batches(places, asked, torch.arange(len(places)), 1024):
        fused[rows[scored]] = network(embedded[rows], scored).float()
    return fused


class Hyperids(Bundle):
    def logits(self, rows: pl.DataFrame, x: np.ndarray) -> np.ndarray:
        network = Network(self)
        fused = fuse(network, network.graph.insert(torch.tensor(x)), *windows(rows, self.card["derivation"]["windows"]))
        if "meta" not in self.weights:
            return network.head(fused.clone()).detach().numpy()
        slots = [x[:, start:end] for start, end in self.weights["slots"].astype(int)]
        features = [np.hstack([own, np.ones((len(x), 1))]).argmax(1)[:, None] if own.shape[1] > 2 else own for own in slots]
        inputs = np.hstack([*features, fused]).astype(np.float32)
        read = {"catboost.": inputs, "xgboost.": inputs, "plain.": inputs[:, : -fused.shape[1]]}
        probabilities = [softmax(self.margins(own, prefix), axis=1) for prefix, own in read.items() if prefix in self.boosters]
        return -np.logaddexp(0, -(np.hstack(probabilities) @ self.weights["meta"][:-1] + self.weights["meta"][-1]))
