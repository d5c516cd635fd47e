"""Each option's name, type, default and help, for Python and the command line alike.

To add an option, add a field to a class here, and read it as `options.name` in the function. A
command inherits the groups that it shares with others. In `--help`, its own options come first, and
then a panel for each group, whose title is the group's docstring.

`--help` imports this module, so it must not import torch, av or pandas.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from actdet.api.keywords import Argument, Option
from actdet.api.writing import OUTPUTS
from actdet.errors import UsageError
from actdet.formats import TimelineLike
from actdet.formats.read_options import ReadOptions
from actdet.inputs import Array, Inputs, Paths, parse_regions
from actdet.scoring.scores import DEFAULT_TIOU
from actdet.support.files import PathLike
from actdet.timeline import POINT_WIDTH_S, ReadAs, Region

OUTPUT = ("--output", "-o")
_WRITABLE = ", ".join(OUTPUTS)

Strings = str | Sequence[str]
Source = Annotated[TimelineLike, Argument("PREDS", "Predictions, or labels.")]
Only = Annotated[Strings, Option("LABEL", "Keep only this label.")]
MinScore = Annotated[float, Option("T", "Leave out segments with a lower score.")]
FigureLabels = Annotated[
    TimelineLike | None, Option("FILE", "True labels, to draw in a .png or .svg output.")
]
Rename = Annotated[
    Strings, Option("OLD=NEW", "Rename a predicted label, such as a phrase, to one of yours.")
]
Proposals = Annotated[
    TimelineLike | None, Option("FILE", "Another detector's segments, for p-gcn to refine.")
]
DetectorOutput = Annotated[
    PathLike | None, Option("FILE", "The detector file. Default: detector.safetensors", OUTPUT)
]
Model = Annotated[
    PathLike, Option("NAME|FILE", "pdan or tb-ssad, which need no training, or a file from train.")
]
Threshold = Annotated[
    float | None, Option("T", "The lowest score to keep; 0 keeps all. Default: the model's.")
]
MovingSpeed = Annotated[
    float | None,
    Option("PX/S", "The speed above which an actor is moving. Default: half its length."),
]
Actors = Annotated[
    int | str | None,
    Option("N|auto", "On a fixed camera, follow so many actors, or take each visit for one."),
]
FeatureFolder = Annotated[
    PathLike, Option("FOLDER", "Where the features of videos are sought and stored.")
]
Zones = Annotated[
    Strings,
    Option("NAME=SHAPE", "A zone in pixels: X,Y,R or X,Y,W,H, or a polygon's X1,Y1,X2,Y2,X3,Y3..."),
]
LabelRate = Annotated[
    float | None,
    Option("FPS", "The frame rate of labels that count frames, as per-frame tables do."),
]


@dataclass(kw_only=True)
class VideoGroup:
    """Reading video"""

    fps: Annotated[
        float | None, Option("N", "The true frame rate, if the video states none or a wrong one.")
    ] = None
    video_stream: Annotated[
        int | None, Option("N", "Which of a file's video streams to read, counted from 0.")
    ] = None
    crop: Annotated[
        Strings,
        Option("[NAME=]X,Y,W,H", "Only this region, in pixels. NAME is its segments' subject."),
    ] = ()

    def __post_init__(self) -> None:
        if self.fps is not None and not 0.001 <= self.fps <= 1e6:
            raise UsageError(f"--fps {self.fps:g}: give the frame rate, such as 30 or 29.97.")

    @property
    def read_as(self) -> ReadAs:
        return ReadAs(self.fps, self.video_stream)

    @property
    def regions(self) -> tuple[Region, ...]:
        return parse_regions(self.crop)


@dataclass(kw_only=True)
class ExtractionGroup(VideoGroup):
    """Reading video"""

    fast: Annotated[
        bool, Option("", "Use half the frame rate: twice as fast, and coarser in time.")
    ] = False


@dataclass(kw_only=True)
class VideoLocationGroup(VideoGroup):
    """Reading video"""

    videos: Annotated[Paths, Option("PATH", "Where to look for videos that have moved.")] = ()


@dataclass(kw_only=True)
class ActorGroup:
    """Following each actor"""

    actors: Actors = None
    tracks: Annotated[
        Paths, Option("FILE", "Instead, take tracks from track, MOTChallenge or DeepLabCut.")
    ] = ()


@dataclass(kw_only=True)
class LabelGroup:
    """Reading labels"""

    label_rate: LabelRate = None
    point_width: Annotated[
        float,
        Option(
            "S", "An instant's window: a detection within half of it counts. 0 leaves instants out."
        ),
    ] = POINT_WIDTH_S
    tiers: Annotated[Strings, Option("NAME", "The ELAN tier to read.", ("--tier",))] = ()

    @property
    def read_options(self) -> ReadOptions:
        tiers = (self.tiers,) if isinstance(self.tiers, str) else tuple(self.tiers)
        return ReadOptions(self.label_rate, self.point_width, tiers)


@dataclass(kw_only=True)
class SubsetGroup(LabelGroup):
    """Reading labels"""

    subset: Annotated[
        str | None, Option("NAME", "The subset to use, if the labels have several.")
    ] = None


@dataclass(kw_only=True)
class BoutGroup:
    """Cleaning bouts"""

    merge_gap: Annotated[
        float | None, Option("S", "Merge the bouts of a label that are at most this far apart.")
    ] = None
    min_duration: Annotated[float, Option("S", "After merging, drop shorter bouts.")] = 0


@dataclass(kw_only=True)
class ArrayTimingGroup:
    """Features from another tool (.npy)"""

    rate: Annotated[float | None, Option("FPS", "The frame rate that they were made at.")] = None
    stride: Annotated[int | None, Option("N", "Frames from one row to the next.")] = None
    window: Annotated[int | None, Option("N", "Frames that a row covers. Default: 16")] = None


@dataclass(kw_only=True)
class HardwareGroup:
    """Hardware"""

    device: Annotated[str, Option("NAME", "auto, cpu, cuda, cuda:N or mps.")] = "auto"
    precision: Annotated[
        str, Option("NAME", "For feature extraction: auto, fp32, int8 (CPU) or fp16 (GPU).")
    ] = "auto"


@dataclass(kw_only=True)
class BatchGroup:
    """Many videos"""

    jobs: Annotated[
        int | None, Option("N", "Videos to read at once. Default: chosen from the cores and GPUs.")
    ] = None
    shard: Annotated[str | None, Option("I/N", "Do only part I of N, as in a job array.")] = None
    ray: Annotated[
        str | None, Option("ADDRESS", "Extract on the Ray cluster at this address, or at auto.")
    ] = None


@dataclass(kw_only=True)
class SearchGroup:
    """Searching without training"""

    find: Annotated[
        Strings, Option("[NAME=]TEXT", "Look for this phrase. Wordings of one NAME are pooled.")
    ] = ()
    find_file: Annotated[
        PathLike | None, Option("FILE", "Look for these phrases, one on each line.")
    ] = None
    like: Annotated[
        Paths, Option("EXAMPLE", "An example, as [NAME=]VIDEO@START-END, or a file of labels.")
    ] = ()
    backbone: Annotated[
        str | None,
        Option("NAME", "For --find and --like; as in extract. Default: that of any feature files."),
    ] = None
    streams: Annotated[
        str | None, Option("NAME", "rgb, flow or rgb+flow. Default: the feature files', or rgb.")
    ] = None


@dataclass(kw_only=True)
class ExternalResultsGroup:
    """Other models' results"""

    proposals: Proposals = None
    video_labels: Annotated[
        PathLike | None,
        Option("FILE", "A classifier's labels for whole videos, to give to their segments."),
    ] = None


@dataclass(kw_only=True)
class TrainingGroup:
    """Advanced training"""

    seed: Annotated[int, Option("N", "The same seed gives the same detector.")] = 0
    backbone: Annotated[
        str | None,
        Option("NAME", "As in extract, such as i3d+xclip. Default: the feature files', or i3d."),
    ] = None
    streams: Annotated[
        str | None, Option("NAME", "rgb, flow or rgb+flow. Default: the feature files', or rgb.")
    ] = None
    config: Annotated[PathLike | None, Option("FILE", "A TOML file of settings.")] = None
    settings: Annotated[
        Mapping[str, object] | None,
        Option("NAME=VALUE", "Change a setting, also one from the TOML file.", ("--set",)),
    ] = None
    proposals: Proposals = None


@dataclass(kw_only=True)
class RecipeGroup:
    """Features"""

    backbone: Annotated[
        str,
        Option(
            "NAME",
            "The network that makes the features: i3d, i3d+siglip2 (for --find), vjepa2 (for "
            "training on a GPU), i3d-small, siglip2, xclip, i3d-r50, x3d-s or slowfast-r50.",
        ),
    ] = "i3d"
    streams: Annotated[str, Option("NAME", "rgb, flow (optical flow) or rgb+flow.")] = "rgb"
    flow: Annotated[
        str | None,
        Option("NAME", "The flow method: dis (default), tvl1 (the papers'; an extra) or raft."),
    ] = None
    view: Annotated[
        str, Option("NAME", "whole for the whole picture, or centre for the papers' crop.")
    ] = "whole"
    stride: Annotated[int, Option("N", "Frames from one step to the next, at 25 fps.")] = 16


@dataclass
class ExtractOptions(RecipeGroup, ExtractionGroup, ActorGroup, HardwareGroup, BatchGroup):
    videos: Annotated[Paths, Argument("VIDEO...", "Videos, folders or patterns.")]
    output: Annotated[
        PathLike,
        Option("FOLDER", "For the feature files, or NAME.npy for one video's bare array.", OUTPUT),
    ] = "features"


@dataclass
class ExtractArraysOptions(RecipeGroup, ExtractionGroup, HardwareGroup):
    video: Annotated[PathLike | Array, Argument("VIDEO", "A video, or RGB frames with fps.")]


@dataclass
class DetectOptions(
    SearchGroup,
    ExtractionGroup,
    ActorGroup,
    HardwareGroup,
    BatchGroup,
    ArrayTimingGroup,
    ExternalResultsGroup,
):
    inputs: Annotated[
        Inputs,
        Argument("[INPUT]...", "Videos, feature files, folders or patterns. Default: features/"),
    ] = ()
    _: KW_ONLY
    model: Model = "pdan"
    output: Annotated[
        Paths,
        Option(
            "FILE",
            "A .json, .csv, .vtt, .png or .mp4 file, any other that convert writes, or - for CSV "
            "on standard output.",
            OUTPUT,
        ),
    ] = ()
    threshold: Threshold = None
    top: Annotated[
        int | None, Option("N", "Keep the N best segments of all videos, however low they score.")
    ] = None
    only: Only = ()
    labels: FigureLabels = None
    features: FeatureFolder = "features"


@dataclass
class TrackOptions(ActorGroup, VideoGroup):
    videos: Annotated[Paths, Argument("VIDEO...", "Videos, folders or patterns.")]
    _: KW_ONLY
    output: Annotated[
        Paths,
        Option(
            "FILE",
            "As in detect, or .tracks.csv for the boxes, or .paths.png for paths and a heat map.",
            OUTPUT,
        ),
    ] = ()
    zone: Zones = ()
    moving_speed: MovingSpeed = None
    shard: Annotated[str | None, Option("I/N", "Do only part I of N, as in a job array.")] = None


@dataclass
class WatchOptions(SearchGroup, ExtractionGroup, HardwareGroup):
    source: Annotated[
        PathLike,
        Argument(
            "SOURCE",
            "An rtsp:// or http:// address, a camera's number, a file that may still be growing, "
            "or - for standard input.",
        ),
    ]
    _: KW_ONLY
    model: Model = "pdan"
    output: Annotated[
        Paths,
        Option(
            "FILE",
            "A .json, .csv, .tsv or .xlsx timeline to keep up to date, or a .png of the "
            "first picture, for placing zones.",
            OUTPUT,
        ),
    ] = ()
    threshold: Threshold = None
    only: Only = ()
    actors: Actors = None
    zone: Zones = ()
    moving_speed: MovingSpeed = None
    features: FeatureFolder = "features"


@dataclass
class TrainOptions(
    SubsetGroup, VideoGroup, ActorGroup, HardwareGroup, TrainingGroup, ArrayTimingGroup
):
    inputs: Annotated[Inputs, Argument("INPUT...", "Videos, feature files, folders or patterns.")]
    labels: Annotated[
        TimelineLike,
        Option("FILE", "A sheet of video,label,start_s,end_s, or an annotation tool's file."),
    ]
    _: KW_ONLY
    model: Annotated[str | None, Option("NAME", "pyramid (default), pdan, tb-ssad or p-gcn.")] = (
        None
    )
    output: DetectorOutput = None
    folds: Annotated[
        int | None,
        Option("K", "Cross-validate first, in K more trainings, and write their predictions."),
    ] = None
    group: Annotated[
        str | None,
        Option(
            "COLUMN",
            "A column of the labels, such as animal. Videos that share a value in it are never "
            "split between training and scoring.",
        ),
    ] = None
    all_coded: Annotated[
        bool, Option("", "Take videos without a (coded) row as labelled to their end.")
    ] = False
    fast: Annotated[
        bool,
        Option("", "Use a smaller picture and fewer frames, for a detector that is far quicker."),
    ] = False
    features: FeatureFolder = "features"


@dataclass
class EvaluateOptions(VideoLocationGroup, SubsetGroup):
    predictions: Annotated[TimelineLike, Argument("PREDS", "A timeline from detect.")]
    labels: Annotated[TimelineLike, Argument("LABELS", "The true labels.")]
    _: KW_ONLY
    protocol: Annotated[
        str,
        Option(
            "NAME",
            "activitynet, thumos14, frame or charades, to score as that benchmark does. Otherwise "
            "only footage that was labelled, and not trained on, is scored.",
        ),
    ] = "default"
    tiou: Annotated[
        Sequence[float],
        Option("LIST", "The overlaps (temporal IoU) at which a segment counts as found."),
    ] = DEFAULT_TIOU
    diagnose: Annotated[bool, Option("", "Say which errors cost most, and what is missed.")] = False
    rename: Rename = ()


@dataclass
class ReportOptions(VideoLocationGroup, ActorGroup, SubsetGroup):
    predictions: Annotated[
        TimelineLike | Paths,
        Argument("PREDS|VIDEO...", "Predictions or labels, or else videos, folders or patterns."),
    ]
    output: Annotated[PathLike | None, Option("FILE", "Default: report.html", OUTPUT)] = None
    _: KW_ONLY
    labels: Annotated[
        TimelineLike | None,
        Option(
            "FILE", "True labels to compare a timeline with, or for videos, labels to go on with."
        ),
    ] = None
    rename: Rename = ()


@dataclass
class ClipsOptions(VideoLocationGroup, LabelGroup):
    source: Source
    output: Annotated[PathLike, Option("PATH", "A folder, or NAME.mp4 for one digest.", OUTPUT)] = (
        "clips"
    )
    _: KW_ONLY
    only: Only = ()
    threshold: MinScore = 0
    margin: Annotated[float, Option("S", "Seconds to add on each side.")] = 0


@dataclass
class SummaryOptions(BoutGroup, VideoLocationGroup, LabelGroup):
    source: Source
    output: Annotated[
        PathLike | None,
        Option("FILE", "A .csv, .tsv or .xlsx file, or - for CSV on standard output.", OUTPUT),
    ] = None
    _: KW_ONLY
    threshold: MinScore = 0
    bin: Annotated[
        float | None, Option("SECONDS", "Give a row for each time bin of this length.")
    ] = None


@dataclass
class ConvertOptions(BoutGroup, VideoLocationGroup, LabelGroup):
    source: Annotated[TimelineLike, Argument("IN", "Labels or predictions.")]
    output: Annotated[PathLike, Argument("OUT", f"{_WRITABLE}, or - for CSV on standard output.")]
    _: KW_ONLY
    labels: FigureLabels = None


@dataclass
class InfoOptions(VideoGroup, LabelGroup):
    path: Annotated[PathLike, Argument("FILE", "A detector, feature file, timeline or video.")]
    _: KW_ONLY
    output: Annotated[
        PathLike | None,
        Option("FILE", "A .png file, for a video's frame with a grid and the regions.", OUTPUT),
    ] = None
    zone: Zones = ()


@dataclass
class ReadFileOptions(LabelGroup):
    path: Annotated[TimelineLike, Argument("IN", "A file, a folder of files, or a DataFrame.")]


@dataclass
class WriteFileOptions:
    timeline: Source
    path: Annotated[PathLike, Argument("OUT", "Its extension names the format.")]
    _: KW_ONLY
    label_rate: LabelRate = None
    is_shard: Annotated[
        bool, Option("", "Other runs write other videos to the same path, so keep their files.")
    ] = False


@dataclass
class ImportWeightsOptions(ArrayTimingGroup):
    state_dict: Annotated[PathLike, Argument("STATE_DICT", "Saved by the code of PDAN's authors.")]
    output: DetectorOutput = None
    _: KW_ONLY
    flow: Annotated[
        PathLike | None, Option("STATE_DICT", "The weights of a second stream, for optical flow.")
    ] = None
    classes: Annotated[
        PathLike | None, Option("FILE", "A class name on each line. Default: c000, c001, ...")
    ] = None
