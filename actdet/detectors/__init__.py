"""Temporal detectors. A new architecture is a `Network` and a line in `ARCHITECTURES`."""

from actdet.detectors.network import Network
from actdet.detectors.pdan import Pdan
from actdet.detectors.pgcn import Pgcn
from actdet.detectors.pyramid import Pyramid
from actdet.detectors.ssad import TbSsad

ARCHITECTURES: dict[str, type[Network]] = {
    "pyramid": Pyramid,
    "pdan": Pdan,
    "tb-ssad": TbSsad,
    "p-gcn": Pgcn,
}
