"""Gives predicted labels the names that the true labels use: `eval --rename OLD=NEW`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from actdet.errors import UsageError
from actdet.support.text import listed, tidy
from actdet.timeline import Lane, Timeline, VideoTimeline


def known_labels(predictions: Timeline) -> set[str]:
    """Those that were found, and those that the detector knows but did not find."""
    return predictions.labels | set(predictions.made_by.labels or ())


def renamed(predictions: Timeline, pairs: str | Sequence[str], truth: Timeline) -> Timeline:
    """A copy with the new names. All pairs apply at once, so two labels can swap theirs."""
    if not pairs:
        return predictions
    known, true = known_labels(predictions), truth.labels
    names: dict[str, str] = {}
    for pair in [pairs] if isinstance(pairs, str) else pairs:
        old, new = _parse(pair, known, true)
        if names.setdefault(old, new) != new:
            raise UsageError(f"--rename {pair}: {old} is already renamed to {names[old]}.")
    made_by = predictions.made_by
    if sought := made_by.labels:
        made_by = replace(made_by, labels=list(dict.fromkeys(names.get(x, x) for x in sought)))
    videos = {name: _renamed_video(video, names) for name, video in predictions.videos.items()}
    return Timeline(videos, made_by)


def _parse(pair: str, known: Collection[str], true: Collection[str]) -> tuple[str, str]:
    """Labels may contain `=`, so the labels of both sides decide at which one to split."""
    halves = ((tidy(pair[:at]), tidy(pair[at + 1 :])) for at, c in enumerate(pair) if c == "=")
    splits = [(old, new) for old, new in halves if old and new]
    if not splits:
        raise UsageError(f"--rename {pair}: give OLD=NEW, such as 'a person falls=fall'.")
    fitting = [(old, new) for old, new in splits if old in known]
    if not fitting:
        old = next((old for old, new in splits if new in true), splits[0][0])
        raise UsageError(
            f"--rename {pair}: the predictions have no label {old!r}. {_suggestion(splits, known)}"
        )
    fitting = [(old, new) for old, new in fitting if new in true] or fitting
    if len(fitting) > 1:
        meanings = " or ".join(f"{old!r} to {new!r}" for old, new in fitting)
        raise UsageError(f"--rename {pair}: could rename {meanings}. Rename one in its file.")
    return fitting[0]


def _suggestion(splits: list[tuple[str, str]], known: Collection[str]) -> str:
    folded = {label.casefold(): label for label in sorted(known)}
    near = []
    for old, _ in splits:
        near += get_close_matches(old.casefold(), folded, 3, 0.7)
        near += [label for label in folded if old.casefold() in label]
    if near:
        return f"Did you mean {listed((folded[x] for x in dict.fromkeys(near)), sort=False)}?"
    if any(new in known for _, new in splits):
        return "The predicted label comes first, and yours second."
    return f"They have {listed(known, 10) or 'none'}."


def _renamed_video(video: VideoTimeline, names: Mapping[str, str]) -> VideoTimeline:
    segments = [replace(s, label=names[s.label]) if s.label in names else s for s in video.segments]
    steps = video.steps and video.steps.renamed(
        lambda lane: Lane(lane.subject, names.get(lane.label, lane.label))
    )
    return replace(video, segments=segments, steps=steps)
