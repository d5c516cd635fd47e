"""Evidence from I3D's own last layer, for the 400 actions of Kinetics."""

from functools import cached_property

from actdet.arrays import Floats
from actdet.errors import ActdetError
from actdet.evidence import kinetics_labels, log_odds
from actdet.features.backbones.i3d import I3D
from actdet.features.recipe import Recipe


class KineticsEvidence:
    name = "Kinetics-400 scores"
    width = I3D.width

    def __init__(self) -> None:
        self._backbone = I3D()
        self.labels = kinetics_labels()
        self.recipe = Recipe(self._backbone.checksum)

    @cached_property
    def _classifier(self) -> tuple[Floats, Floats]:
        matrix, bias = self._backbone.classifier()
        if len(bias) != len(self.labels):
            raise ActdetError(
                f"{self._backbone.source.name}: has {len(bias)} classes, not the 400 of Kinetics "
                "that the ready detectors name. Train a detector with `actdet train`."
            )
        return matrix, bias

    def tracks(self, features: Floats) -> Floats:
        matrix, bias = self._classifier
        return log_odds(features @ matrix.T + bias)
