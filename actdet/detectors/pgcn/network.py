"""P-GCN's network."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.augmentation import example_batches, random_crop
from actdet.detectors.dense import step_targets
from actdet.detectors.example import TrainingExample, total_steps
from actdet.detectors.layers import TemporalConv, fast_dropout
from actdet.detectors.network import (
    COMMON_SETTINGS,
    HALF_HOUR,
    Network,
    Schedule,
    width_and_epochs,
)
from actdet.detectors.pgcn import PgcnArchitecture, graph
from actdet.detectors.pgcn.graph import BACKGROUND, FOREGROUND, INCOMPLETE, NONE
from actdet.detectors.uncertainty import (
    LOG_V_RANGE,
    improved_kl_loss,
)
from actdet.support.arrays import Floats, Integers

SAMPLED_NEIGHBOURS = 4  # for each hop, in training
PER_DRAW = {FOREGROUND: 1, INCOMPLETE: 6, BACKGROUND: 1}  # proposals of each kind
PROPOSALS_AT_ONCE, CROP = 512, 128
# An embedding is averaged between each two of these shares of a proposal's length.
PARTS = [-0.5, -0.15, 0, 0.15, 0.5, 0.85, 1, 1.15, 1.5]
INNER_PARTS = slice(2, 6)


class GraphConvolutions(nn.Module):
    """Two graph convolutions, whose output is concatenated with the proposal's own feature."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(inputs, width), nn.Linear(width, inputs)
        self.dropout = dropout

    def forward(self, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """`first` and `second` index the rows of `x`, for one hop and for two.

        `first` is (N, 1 + neighbours): each proposal, and then its neighbours. `second` has such a
        row for every entry of `first`.
        """
        unit = F.normalize(x)
        similarity = (unit @ unit.T).clamp(min=0)

        def edges(nodes: Tensor) -> Tensor:
            present = nodes[..., 1:] != NONE
            weights = similarity[nodes[..., :1], nodes[..., 1:]] * present
            return F.pad(weights / present.sum(dim=-1, keepdim=True).clamp(min=1), (1, 0), value=1)

        gathered = F.embedding_bag(
            second.flatten(0, 1).clamp(min=0),
            F.linear(x, self.inner.weight),
            per_sample_weights=edges(second).flatten(0, 1),
            mode="sum",
        ).unflatten(0, first.shape)
        hidden = fast_dropout(F.relu(gathered + self.inner.bias), self.dropout, self.training)
        mixed = F.relu(self.outer((edges(first)[..., None] * hidden).sum(dim=1)))
        return torch.cat([mixed, x[first[:, 0]]], dim=-1)


class Pgcn(Network):
    Settings = PgcnArchitecture
    settings: PgcnArchitecture
    offset_mean: Tensor
    offset_spread: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        s = self.settings
        inside = s.inputs * (1 + s.change)
        extended = 3 * inside
        if s.embedding:
            self.narrow = nn.Linear(inside, s.embedding)
            self.context = nn.ModuleList(
                TemporalConv(s.embedding, s.embedding, x) for x in (1, 2, 4)
            )
            self.step_head = nn.Linear(s.embedding, s.classes)
            nn.init.constant_(self.step_head.bias, -2.0)
            inside, extended = s.embedding * len(PARTS[INNER_PARTS]), s.embedding * len(PARTS[1:])
        self.inside = GraphConvolutions(inside, s.width, s.graph_dropout)
        self.extended = GraphConvolutions(extended, s.width, s.graph_dropout)
        self.classify = nn.Linear(2 * inside, s.classes + 1)
        # For each class: completeness, two offsets and two log-variances.
        self.refine = nn.Linear(2 * extended, s.classes * (5 if s.uncertainty else 3))
        for head in (self.classify, self.refine):
            nn.init.normal_(head.weight, std=0.001)
            nn.init.zeros_(head.bias)
        self.register_buffer("offset_mean", torch.zeros(2))
        self.register_buffer("offset_spread", torch.ones(2))

    @classmethod
    def suited_to(cls, examples: Sequence[TrainingExample]) -> dict[str, Any]:
        width, epochs = width_and_epochs(examples, smallest_width=64, epochs=60)
        steps = total_steps(examples) / len(examples)
        return COMMON_SETTINGS | {
            "width": width,
            "embedding": width,
            "jittered": 12,
            "overlap": True,
            "foreground_iou": 0.5,
            "incomplete_iou": 0.5,
            "graph_dropout": 0.3,
            "class_dropout": 0.3,
            "draws": 12,
            "most_segments": max(2000, round(10_000 * steps / HALF_HOUR)),
            "proposal_scores": 0.5,
            "boundary_weight": 5,
            "epochs": epochs,
            "learning_rate": 0.128 / width,
            "batch_size": max(round(CROP / 2 / steps), 1),
            "crop": CROP,
            "stretch": 1.4,
            "input_dropout": 0.6,
            "checks": 3,
        }

    def prepare(self, examples: Sequence[TrainingExample]) -> None:
        rng = np.random.default_rng(0)
        samples = [graph.label_proposals(example, self.settings, rng) for example in examples]
        offsets = [_encode(s.spans, s.actions)[s.kinds == FOREGROUND] for s in samples]
        spread, mean = torch.std_mean(
            torch.tensor(np.concatenate(offsets)).float(), 0, correction=0
        )
        self.offset_mean, self.offset_spread = mean, spread.clamp(min=0.01)

    def embed(self, inputs: Tensor) -> Tensor:
        """What is pooled over the proposals. The paper's features are pooled on the CPU."""
        if not self.settings.embedding:
            return inputs.cpu()
        x = F.relu(self.narrow(inputs))[None]
        for layer in self.context:
            x = x + fast_dropout(F.relu(layer(x)), self.settings.graph_dropout, self.training)
        return x[0]

    def forward(
        self, embedded: Tensor, spans: Floats, first: Integers, second: Integers
    ) -> tuple[Tensor, Tensor]:
        """Class logits, background first, and (N, classes, outputs) for each `first[:, 0]`."""
        used = np.unique(second[second != NONE])
        trees = [
            torch.tensor(np.where(t == NONE, NONE, np.searchsorted(used, t)), device=self.device)
            for t in (first, second)
        ]
        if self.settings.embedding:
            x = _means_of_parts(embedded, spans[used])
        else:
            x = torch.from_numpy(graph.pooled(embedded.numpy(), spans[used])).to(self.device)
        inner = x[:, INNER_PARTS if self.settings.embedding else 1].flatten(1)
        inside = fast_dropout(
            self.inside(inner, *trees), self.settings.class_dropout, self.training
        )
        refined = self.refine(self.extended(x.flatten(1), *trees))
        return self.classify(inside), refined.unflatten(1, (self.settings.classes, -1))

    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        for batch in example_batches(examples, schedule, rng):
            crops = (random_crop(example, self, examples, schedule, rng) for example in batch)
            yield torch.stack([self._loss(crop, schedule, rng) for crop in crops]).mean()

    def _loss(self, crop: TrainingExample, schedule: Schedule, rng: np.random.Generator) -> Tensor:
        settings, draws = self.settings, self.settings.draws
        samples = graph.label_proposals(crop, settings, rng)
        pools = {kind: np.flatnonzero(samples.kinds == kind) for kind in PER_DRAW}
        roots = np.concatenate(
            [rng.choice(pool, draws * PER_DRAW[kind]) for kind, pool in pools.items() if len(pool)]
        )
        first = _with_self(roots, graph.sample(samples.spans, roots, SAMPLED_NEIGHBOURS, rng))
        next_hop = graph.sample(samples.spans, first[:, 1:], SAMPLED_NEIGHBOURS, rng)
        second = np.concatenate([first[:, None], _with_self(first[:, 1:], next_hop)], axis=1)
        embedded = self.embed(fast_dropout(crop.features, schedule.input_dropout))
        logits, refined = self(embedded, samples.spans, first, second)

        kinds, classes = (
            torch.tensor(part[roots], device=self.device)
            for part in (samples.kinds, samples.classes)
        )
        foreground, incomplete = kinds == FOREGROUND, kinds == INCOMPLETE
        targets = torch.where(foreground, classes + 1, 0)
        loss = F.cross_entropy(logits[~incomplete], targets[~incomplete])
        if settings.embedding:
            of_steps = step_targets(crop.spans, crop.classes, len(embedded), settings.classes)
            loss = loss + _summed_cross_entropy(self.step_head(embedded), of_steps)
        if settings.overlap:
            loss = loss + _summed_cross_entropy(refined[..., 0], samples.overlaps[roots])
        if not foreground.any():
            return loss
        of_class = refined[torch.arange(len(roots)), classes]
        if not settings.overlap:
            hinge = F.relu(1 + of_class[incomplete, 0]).view(draws, -1)
            hardest = hinge.amax(dim=1).mean() if incomplete.any() else 0
            loss = loss + 0.5 * (F.relu(1 - of_class[foreground, 0]).mean() + hardest) / 2
        of_class = of_class[foreground]
        spans, actions = samples.spans[roots[:draws]], samples.actions[roots[:draws]]
        if settings.uncertainty:
            target = of_class.new_tensor((actions - spans[:, :1]) / np.diff(spans))
            error = self._decode(of_class[:, 1:3]) - target
            regression = improved_kl_loss(error, of_class[:, 3:].clamp(*LOG_V_RANGE))
        else:
            offsets = of_class.new_tensor(_encode(spans, actions))
            target = (offsets - self.offset_mean) / self.offset_spread
            regression = F.smooth_l1_loss(of_class[:, 1:3], target, reduction="none")
        return loss + settings.boundary_weight * regression.sum(dim=1).mean()

    def _decode(self, offsets: Tensor) -> Tensor:
        """Offsets to (start, end), in units in which the proposal lasts from 0 to 1."""
        shift, log_ratio = (offsets * self.offset_spread + self.offset_mean).unbind(-1)
        half = log_ratio.clamp(-4, 4).exp() / 2
        return torch.stack([0.5 + shift - half, 0.5 + shift + half], dim=-1)

    def outputs(self, features: Tensor, spans: Floats, table: Integers) -> list[Tensor]:
        """Logits, completeness, boundaries and v. Unlike training, this uses all neighbours."""
        with_self = _with_self(np.arange(len(spans)), table)
        embedded, parts = self.embed(features), []
        for first in np.array_split(with_self, -(-len(spans) // PROPOSALS_AT_ONCE)):
            second = np.where(first[..., None] == NONE, NONE, with_self[first])
            parts.append(self(embedded, spans, first, second))
        logits, refined = (torch.cat(part) for part in zip(*parts, strict=True))
        bounds = self._decode(refined[..., 1:3])
        log_v = refined[..., 3:] if self.settings.uncertainty else torch.zeros_like(bounds)
        return [logits, refined[..., 0], bounds, log_v.clamp(*LOG_V_RANGE).exp()]


def _means_of_parts(embedded: Tensor, spans: Floats) -> Tensor:
    """(spans, parts, width). A step counts by the share of it that lies in the part."""
    edges = spans[:, :1] + np.diff(spans) * PARTS
    inside = edges.clip(0, len(embedded))
    steps = np.minimum(inside.astype(int), len(embedded) - 1)
    # Sums over all of a long video would lose precision.
    rows, at = embedded[steps.min() : steps.max() + 1], steps - steps.min()
    sums = rows.cumsum(0)[at] - rows[at] * rows.new_tensor(steps + 1 - inside)[..., None]
    return sums.diff(dim=1) / rows.new_tensor(np.diff(edges))[..., None]


def _summed_cross_entropy(logits: Tensor, targets: Floats) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, logits.new_tensor(targets)) * logits.shape[1]


def _with_self(nodes: Integers, others: Integers) -> Integers:
    others = np.where(nodes[..., None] == NONE, NONE, others)
    return np.concatenate([nodes[..., None], others], axis=-1)


def _encode(spans: Floats, actions: Floats) -> Floats:
    """Regression targets: the centre's shift over the length, and the log of the lengths' ratio."""
    shift = (actions.mean(axis=1) - spans.mean(axis=1))[:, None] / np.diff(spans)
    return np.hstack([shift, np.log(np.diff(actions) / np.diff(spans))])
