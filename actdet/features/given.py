"""The videos of a run. Each is given as its own file, or as feature files that stand for it."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from actdet.errors import Failures, UsageError
from actdet.features import npy
from actdet.features.file import FeatureFile
from actdet.features.recipe import Recipe
from actdet.inputs import FEATURE_SUFFIXES, NPY_SUFFIX, VIDEO_SUFFIXES, Paths, expand
from actdet.sources import Source, each_once, sources_at, with_distinct_ids
from actdet.timeline import ReadAs, Region

log = logging.getLogger(__name__)

Given = Mapping[Source, Sequence[FeatureFile]]  # a video that was named itself has no files


def resolve(paths: Paths, read_as: ReadAs, timing: npy.ArrayTiming, failures: Failures) -> Given:
    """The videos in or at `paths`, each once and with an id of its own."""
    files, problems = expand(
        paths, VIDEO_SUFFIXES | FEATURE_SUFFIXES, with_images=bool(read_as.fps)
    )
    failures.report(*problems)
    arrays = {path: name for path, name in files.items() if path.suffix.lower() == NPY_SUFFIX}
    if arrays and read_as.fps:
        raise UsageError("--fps: is a video's rate. For that of .npy features, use --rate.")
    stored = [x for x in files if x.suffix.lower() in FEATURE_SUFFIXES and x not in arrays]
    videos = sources_at(
        {x: files[x] for x in files if x.suffix.lower() not in FEATURE_SUFFIXES}, read_as
    )
    features = list(failures.each(lambda path: FeatureFile.open(path, files[path]), stored))
    # `detect .` finds both a video and its features, and means the video once.
    named = {key for video in videos if features for key in (video.path, video.content)}
    features = [x for x in features if not {x.header.source.path, x.header.source.content} & named]
    given: list[tuple[Source, Sequence[FeatureFile]]] = [(video, []) for video in videos]
    given += _by_video(features, read_as)
    given += [(x.header.source, [x]) for x in npy.arrays_in(arrays, timing, failures)]
    distinct = with_distinct_ids(source for source, _ in given)
    return {source: files for source, (_, files) in zip(distinct, given, strict=True)}


def in_regions(given: Given, regions: Sequence[Region]) -> Given:
    """The videos under --crop. Feature files must already be of those regions."""
    for source, files in given.items():
        for region in regions:
            if files and region not in source.regions:
                raise UsageError(
                    f"--crop: the features of {source.id} are not of the region {region}. Name "
                    "the video instead."
                )
    return {replace(x, regions=tuple(regions)) if regions else x: given[x] for x in given}


def recipes_of(given: Given) -> list[list[Recipe]]:
    """Those of the feature files, for each video."""
    return [[file.header.recipe for file in files] for files in given.values()]


def _by_video(
    files: Iterable[FeatureFile], read_as: ReadAs
) -> list[tuple[Source, list[FeatureFile]]]:
    by_source = defaultdict(list)
    for file in files:
        by_source[replace(file.header.source, regions=())].append(file)
    by_video: dict[Source, list[FeatureFile]] = defaultdict(list)
    for source, chosen in each_once(by_source).items():
        by_video[chosen] += by_source[source]
    # If a video has replaced another at its path, it comes first, and so gets the plain id.
    ids = Counter(source.id for source in by_video)
    sources = sorted(by_source, key=lambda source: ids[source.id] > 1 and not source.is_in_place)
    return [
        (
            replace(source, read_as=read_as.or_else(source.read_as), regions=_regions_of(stored)),
            stored,
        )
        for source in sources
        if (stored := by_video.get(source))
    ]


def _regions_of(files: Sequence[FeatureFile]) -> tuple[Region, ...]:
    """A region that was renamed, or actors who were followed anew, have left files behind."""
    cropped = [(file, view) for file in files if (view := file.header.view)]
    by_age = sorted(cropped, key=lambda pair: pair[0].path.stat().st_mtime_ns)
    newest = {str(x.shown): x for _, x in by_age if x.tracking == by_age[-1][1].tracking}
    for file in files if cropped else ():
        if not (view := file.header.view):
            log.info("%s: is left out, since its video's regions are given too.", file.path)
        elif view != (now := newest.get(str(view.shown))):
            cause = f"that region is now {now}" if now else "its video has newer views"
            log.info("%s: is left out, since %s.", file.path, cause)
    return tuple(dict.fromkeys(region for _, region in cropped if region in newest.values()))
