"""The recipe: all that decides what a feature means."""

from dataclasses import asdict, dataclass, fields


@dataclass(frozen=True)
class Recipe:
    weights: str  # checksum of the backbone's weights
    backbone: str = "i3d"
    streams: str = "rgb"
    flow: str | None = None
    view: str = "whole"
    rate: float = 25
    window: int = 16
    stride: int = 16

    @property
    def tag(self) -> str:
        """What a file name says of the settings that are not the default, such as `centre-s8`."""
        prefixes = {"rate": "r", "window": "w", "stride": "s"}
        return "-".join(
            f"{prefixes.get(setting.name, '')}{getattr(self, setting.name)}"
            for setting in fields(self)[1:]
            if getattr(self, setting.name) != setting.default
        )

    def differences(self, wanted: "Recipe", ignoring: frozenset[str] = frozenset()) -> list[str]:
        """Phrases such as `view centre, not whole`."""
        if self.backbone != wanted.backbone:
            return [f"backbone {self.backbone}, not {wanted.backbone}"]
        return [
            f"{name} {str(value)[:12]}, not {str(getattr(wanted, name))[:12]}"
            for name, value in asdict(self).items()
            if name not in ignoring and value != getattr(wanted, name)
        ]
