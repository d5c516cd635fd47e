"""Per-frame tables, as DeepEthogram and SimBA keep them."""

from actdet.formats.format import TABLES, Format
from actdet.formats.frames import header, reader, writer

FORMAT = Format(
    "per-frame table",
    read_from=TABLES,
    recognise=header.find,
    read=reader.parse,
    written_to=(".frames.csv",),
    write=writer.write,
    is_per_video=True,
    counts_frames=True,
)
DEEPETHOGRAM = Format(
    "DeepEthogram labels",
    written_to=(".deepethogram.csv",),
    write=writer.write_for_project,
    is_per_video=True,
    file_ending="_labels.csv",
    counts_frames=True,
)
