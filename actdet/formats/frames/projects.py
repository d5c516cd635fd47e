"""The behaviours of the DeepEthogram or SimBA project in whose folders a file lies."""

import configparser
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields
from actdet.support.files import read_text
from actdet.support.text import tidy


def deepethogram_classes(files: Iterable[Path]) -> list[str]:
    """In the order of its columns, after the background. There are none outside a project."""
    import yaml  # type: ignore[import-untyped]

    if not (settings := _above(files, "project_config.yaml")):
        return []
    with fields.errors_in(settings, "a DeepEthogram project"):
        try:
            project = yaml.safe_load(read_text(settings))["project"]
        except yaml.YAMLError as error:
            raise ValueError("is not valid YAML") from error
        return [tidy(str(name)) for name in project["class_names"][1:]]


def simba_classifiers(files: Iterable[Path]) -> list[str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    if settings := _above(files, "project_config.ini"):
        with suppress(InputError, configparser.Error):
            parser.read_string(read_text(settings))
            entries = parser.items("SML settings")
            return [tidy(name) for key, name in entries if key.startswith("target_name_")]
    return []


def _above(files: Iterable[Path], name: str) -> Path | None:
    places = (folder / name for file in files for folder in file.resolve().parents)
    return next(filter(Path.is_file, places), None)
