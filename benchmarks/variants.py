"""Which of the papers' ideas hold here: P-GCN, the uncertainty method and dilated attention.

python benchmarks/variants.py [pgcn] [causes] [uncertainty] [blur] [attention] [tables] [--keep DIR]

The networks are trained as `train` does, on the actor's streams, which it chooses on these sets.
"""

import argparse
import logging
import multiprocessing
import pickle
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import torch
from common import percent, print_header, print_row
from scipy.stats import spearmanr
from training import PAPERS, SHORT_TRAINING, files_by_fold, folds_of, labels_of

import actdet
from actdet.detectors.detector import in_steps
from actdet.detectors.pgcn import PgcnArchitecture, graph
from actdet.scoring.matching import Overlaps
from actdet.timeline import Segment
from actdet.training.checkpoints import Checkpoints
from actdet.training.config import TrainingConfig
from actdet.training.dataset import LabelledSpan, labels_in
from actdet.training.held_out import HeldOutPredictions
from actdet.training.jobs import Jobs
from actdet.training.trainer import Trainer

ACTOR = "rgb_actor+rgb_position"
WITHOUT = {  # P-GCN's departures from its paper
    "`embedding`": {"embedding": None},
    "`jittered`": {"jittered": 0},
    "`overlap`": {"overlap": False, "foreground_iou": 0.7, "incomplete_iou": 0.3},
}
WITHOUT["all three"] = {key: x for settings in WITHOUT.values() for key, x in settings.items()}
arguments = argparse.Namespace()


@cache
def footage(source):
    """What `train` makes of all of a set's videos."""
    files = dict.fromkeys(file for _, others in files_by_fold(source) for file in others)
    with patch.object(Trainer, "train", side_effect=EOFError) as train, suppress(EOFError):
        actdet.train(list(files), labels_of(source))
    return train.call_args.args[0]


def part(source, fold, is_held_out):
    folds = folds_of(source)
    return [x for x in footage(source) if (folds[x.video] == fold) == is_held_out]


def fit(spans, model, seed, settings, stream):
    with tempfile.TemporaryDirectory() as folder, Jobs(True) as jobs:
        config, checkpoints = TrainingConfig(model, settings), Checkpoints(Path(folder))
        trainer = Trainer(config, labels_in(spans), seed, "cpu", checkpoints, jobs, [[stream]])
        return replace(trainer.train(spans), pilots=None)


def trained(source, model, settings, seed, fold):
    path = arguments.keep / f"{source} {model} {seed} {fold} {[*settings.items()]}"[:240]
    if not path.exists():
        spans, proposer = part(source, fold, False), None
        if model == "p-gcn":  # as `train` does, but with one Tb-SSAD for all of P-GCN's variants
            first = trained(source, "tb-ssad", {}, seed, fold)
            proposer = first.ensemble
            spans = [first.held_out.with_proposals(x, proposer) for x in spans]
        result = fit(spans, model, seed, settings, ACTOR)
        result = replace(result, ensemble=replace(result.ensemble, proposer=proposer))
        path.write_bytes(pickle.dumps(result))
    return pickle.loads(path.read_bytes())


def in_parallel(function, jobs):
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        return [job.result() for job in [pool.submit(function, *x) for x in jobs]]


def _ensemble(*run):
    return trained(*run).ensemble


def cross_validated(source, model, settings, seeds=None):
    """For each seed, the ensemble of each fold."""
    footage(source)
    seeds, folds = seeds or arguments.seeds, arguments.folds
    runs = [(source, model, settings, seed, fold) for seed in seeds for fold in folds]
    ensembles = iter(in_parallel(_ensemble, runs))
    return [{fold: next(ensembles) for fold in folds} for _ in seeds]


def scores_of(source, seeds, changed=lambda ensemble: ensemble, proposals=lambda span: None):
    for ensembles in seeds:
        held_out = HeldOutPredictions(labels_in(footage(source)))
        for fold, ensemble in ensembles.items():
            spans = [replace(x, proposals=proposals(x)) for x in part(source, fold, True)]
            held_out.add(changed(ensemble), spans)
        yield held_out.scores()


def average_map(*run, **changes):
    return percent(fmean(scores.average_map for scores in scores_of(*run, **changes)))


def undecoded(ensemble):
    return replace(ensemble, decoder=None)


def pgcn():
    print_header("Average mAP", "`room`", "`golf`")
    for title, model in ("Tb-SSAD's proposals", "tb-ssad"), ("P-GCN", "p-gcn"):
        print_row(title, *(average_map(x, cross_validated(x, model, {})) for x in ("room", "golf")))


def causes():
    """With one seed. The second table is of the network without the departures."""
    seed, sources = arguments.seeds[:1], ("room", "golf")
    print_header("P-GCN without", "`room`", "`golf`")
    for title, settings in ({"Nothing": {}} | WITHOUT).items():
        runs = {x: cross_validated(x, "p-gcn", settings, seed) for x in sources}
        print_row(title, *(average_map(*run) for run in runs.items()))

    def jittered(span):
        spans = np.repeat([(s.start, s.end) for s in span.segments], 5, axis=0)
        moved = graph.jittered(spans, 0.5, np.random.default_rng(0)).clip(*span.span)
        return [Segment("", *times) for times in moved]

    def of_parts(has_completeness, has_regression, whole=PgcnArchitecture._segments):
        def segments(self, proposals, steps, logits, completeness, bounds, v):
            bounds = bounds if has_regression else 0 * bounds + [0, 1]
            return whole(self, proposals, steps, logits, has_completeness * completeness, bounds, v)

        return patch.object(PgcnArchitecture, "_segments", segments)

    print_header("Proposals", "Classes", "And completeness", "And regression")
    kinds = {"True": lambda x: x.segments, "Jittered": jittered, "Tb-SSAD's": lambda _: None}
    for run in runs.items():
        for title, proposals in kinds.items():
            cells = []
            for parts in (False, False), (True, False), (True, True):
                with of_parts(*parts):
                    cells.append(average_map(*run, changed=undecoded, proposals=proposals))
            print_row(f"`{run[0]}`: {title}", *cells)


def uncertainty():
    """Reliability and voting act only in detection, so the networks with the KL loss are shared."""
    print_header("Tb-SSAD on `golf`", "mAP at tIoU 0.7", "Average mAP")
    for title, has_kl_loss, reliability, voting in (
        ("Without the method", False, False, False),
        ("KL loss", True, False, False),
        ("KL loss and reliability", True, True, False),
        ("KL loss and voting", True, False, True),
        ("All three", True, True, True),
        ("Voting with equal variances", False, False, True),
    ):
        seeds = cross_validated("golf", "tb-ssad", {} if has_kl_loss else {"kl_loss": False})
        switches = {"reliability": reliability, "voting": voting}
        for network in (ensemble.first for folds in seeds for ensemble in folds.values()):
            network.settings = network.settings.model_copy(update=switches)
        scores = list(scores_of("golf", seeds, undecoded))
        means = np.mean([(x.map[-1], x.average_map) for x in scores], axis=0)
        print_row(title, *map(percent, means))


def blurred_video(rng, vectors, steps=256):
    """An action fades in and out over its blur, and its label is off by a third of that."""
    rows, segments, blurs = rng.normal(0, 0.3, (steps, vectors.shape[1])), [], []
    middles, start = np.arange(steps) + 0.5, rng.uniform(8, 24)
    while (end := start + rng.uniform(18, 36)) < steps - 8:
        blur, kind = rng.uniform(0, 12, 2), rng.integers(len(vectors))
        rise, fall = (middles - start) / blur[0], (end - middles) / blur[1]
        rows += (np.minimum(rise, fall) + 0.5).clip(0, 1)[:, None] * vectors[kind]
        segments.append(Segment(str(kind), *(rng.normal([start, end], blur / 3)).clip(0, steps)))
        blurs.append(blur)
        start = end + rng.uniform(14, 30)
    edges, streams = np.arange(steps + 1.0), {"rgb": rows.astype(np.float32)}
    return LabelledSpan(str(rng.random()), streams, edges, segments), np.array(blurs)


def _blur_correlation(model, settings, videos, seed):
    rng = np.random.default_rng(seed)
    vectors, pairs = rng.normal(0, 0.5, (3, 64)), []
    spans = [blurred_video(rng, vectors)[0] for _ in range(videos)]
    settings = settings | {"decode": False, "members": 1, "keep_aside": False}
    if videos > 100:  # these need no augmentation, and no wider network than is usual
        settings |= {"epochs": 10, "width": 64, "learning_rate": 2e-3}
        settings |= {"input_dropout": 0, "stretch": 1}
    ensemble = fit(spans, model, seed, settings, "rgb").ensemble
    for span, blurs in (blurred_video(rng, vectors) for _ in range(40)):
        found = ensemble.predict(span.streams)
        found = found.only(np.argsort(-found.scores))
        overlaps = Overlaps.of_spans(found.spans, in_steps(span.segments, span.edges))
        for detection, truth in overlaps.matched_by_score(0.5).items():
            pairs += zip(found.deviations[detection], blurs[truth], strict=True)
    return spearmanr(pairs).statistic


def blur():
    print_header("Rank correlation of the deviation with the blur", "40 videos", "300 videos")
    for title, *run in (
        ("Tb-SSAD", "tb-ssad", {"bottleneck": 32}),
        ("With `boundary_variance`", "tb-ssad", {"bottleneck": 32, "boundary_variance": True}),
        ("Pyramid", "pyramid", {"batch_size": 4}),
    ):
        jobs = ([(*run, videos, seed) for seed in arguments.seeds] for videos in (40, 300))
        print_row(title, *(f"{fmean(in_parallel(_blur_correlation, x)):.2f}" for x in jobs))


def like_charades(rng, verbs, things, steps=45):
    """A class is a verb and a thing. A verb has three phases. Some steps show nothing."""
    rows, segments = np.zeros((steps, 1024), np.float32), []
    for kind in rng.integers(157, size=7):
        length = rng.integers(6, 34)
        start = rng.integers(steps - length + 1)
        phases = verbs[kind % len(verbs), np.arange(length) * 3 // length]
        rows[start : start + length] += phases + things[kind % len(things)]
        segments.append(Segment(str(kind), float(start), float(start + length)))
    rows *= rng.random((steps, 1)) > 1 / 3
    rows += 0.15 * rng.standard_normal(1024, np.float32)  # the scene
    rows += 0.25 * rng.standard_normal(rows.shape, np.float32)
    return LabelledSpan(str(rng.random()), {"rgb": rows}, np.arange(steps + 1.0), segments)


def _frame_map(videos, layers):
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 0.025, (33, 3, 1024)), rng.normal(0, 0.025, (38, 1024))
    scored, spans = ([like_charades(rng, *vectors) for _ in range(n)] for n in (300, videos))
    settings = SHORT_TRAINING["pdan"] | {"width": 128, "learning_rate": 2e-3, "batch_size": 8}
    settings |= {"epochs": round(600 / videos**0.5), "attention": layers, "input_dropout": 0.3}
    held_out = HeldOutPredictions(labels_in(spans))
    held_out.add(fit(spans, "pdan", 0, settings, "rgb").ensemble, scored)
    return percent(held_out.scores().frame_map)


def attention():
    print_header("Generated videos", "Frame mAP with attention", "With convolution")
    for videos in (250, 1000, 4000):
        print_row(f"{videos:,}", *in_parallel(_frame_map, [(videos, None), (videos, [])]))


def _short_scores(model, settings):
    """Timeception needs a width that divides by 8, so these read the actor without its position."""
    held_out, stream = HeldOutPredictions(labels_in(footage("golf"))), "rgb_actor"

    def narrowed(span):
        return replace(span, streams={stream: span.streams[ACTOR][:, :832]}, mirrored=None)

    for fold in arguments.folds:
        spans, scored = (list(map(narrowed, part("golf", fold, x))) for x in (False, True))
        held_out.add(
            fit(spans, model, 0, SHORT_TRAINING[model] | settings, stream).ensemble, scored
        )
    scores = held_out.scores()
    return percent(scores.frame_map), percent(scores.average_map)


def tables():
    """The variants in the papers' tables, each as one short training."""
    runs = {
        row["name"]: (table[:-2], row.get("set", {}))
        for table in ("pdan-1", "pdan-2", "pdan-3", "pdan-4", "pdan-5", "tb-ssad-3")
        for row in tomllib.loads((PAPERS / f"tables/{table}.toml").read_text())["rows"]
        if "KL loss" not in row["name"]  # `uncertainty` has those
    }
    footage("golf")
    print_header("Variant on `golf`", "Frame mAP", "Average mAP")
    for name, cells in zip(runs, in_parallel(_short_scores, runs.values()), strict=True):
        print_row(name, *cells)


def main():
    parts = {x.__name__: x for x in (pgcn, causes, uncertainty, blur, attention, tables)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--folds", nargs="+", type=int, default=range(4))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--keep", type=Path, help="stores each trained detector, and reuses it")
    parser.parse_args(namespace=arguments)
    logging.getLogger("actdet").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        arguments.keep = arguments.keep or Path(scratch)
        for name in arguments.parts:
            parts[name]()


if __name__ == "__main__":
    main()
