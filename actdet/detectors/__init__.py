"""Temporal detectors. A new one is an `Architecture`, a `Network` and a line in `ARCHITECTURES`."""

from actdet.detectors.architecture import Architecture
from actdet.detectors.pdan import PdanArchitecture
from actdet.detectors.pgcn import PgcnArchitecture
from actdet.detectors.pyramid import PyramidArchitecture
from actdet.detectors.ssad import SsadArchitecture

ARCHITECTURES: dict[str, type[Architecture]] = {
    "pyramid": PyramidArchitecture,
    "pdan": PdanArchitecture,
    "tb-ssad": SsadArchitecture,
    "p-gcn": PgcnArchitecture,
}
