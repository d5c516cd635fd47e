from dataclasses import replace

from actdet.api.keywords import takes
from actdet.api.options import TrackOptions
from actdet.api.writing import Outputs
from actdet.errors import Failures
from actdet.features.file import identified
from actdet.inputs import Shard
from actdet.sources import Source, in_shard, videos_at, with_distinct_ids
from actdet.support.text import tidy
from actdet.support.version import __version__
from actdet.timeline import MadeBy, Timeline
from actdet.tracking.following import AUTO, Following
from actdet.tracking.labelling import check_speed, note_unvisited, timeline_of
from actdet.zones import MOVING, PRESENT, parse_zones


@takes(TrackOptions)
def track(options: TrackOptions) -> Timeline:
    """Follows the actors on a fixed camera, and times their presence, movement and zones.

    Each video's `tracks` hold their boxes. The timeline is also written to each path in `output`.
    If some videos fail, the others are finished, and `IncompleteError` is raised with their
    timeline as its `result`.
    """
    following = Following.of(options.actors, options.tracks, default=AUTO)
    zones, speed, regions = parse_zones(options.zone), options.moving_speed, options.regions
    check_speed(speed)
    outputs, failures = Outputs(options.output, following.inputs, options.shard), Failures()
    videos, problems = videos_at(options.videos, options.read_as)
    failures.report(*problems)
    videos = with_distinct_ids(replace(video, regions=regions) for video in videos)
    outputs.check(dict.fromkeys(videos, ()))
    made_by = MadeBy(
        __version__,
        "tracked",
        crop=[options.crop] if isinstance(options.crop, str) else list(options.crop) or None,
        labels=list(dict.fromkeys([PRESENT, MOVING, *(zone.name for zone in zones)])),
        actors=following.method,
        zones=list(map(str, zones)) or None,
        moving_speed=speed,
    )
    timeline, follow = Timeline(made_by=made_by), following.for_videos(videos)

    def track_in(source: Source) -> None:
        found = follow(source)
        found.decoding.report(source, failures)
        video = identified(timeline_of(found, zones, speed), source, found.decoding)
        timeline.videos[tidy(source.id)] = video

    list(failures.each(track_in, in_shard(videos, Shard.parse(options.shard))))
    note_unvisited(zones if timeline.videos else (), timeline)
    outputs.write(timeline, failures)
    return failures.finish(timeline)
