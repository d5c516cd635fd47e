"""Writes feature files into a folder, each under a name that no other video's file has."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from actdet.errors import InputError
from actdet.features import file
from actdet.features.file import FeatureFile, NewerFormatError, NewFeatures
from actdet.features.recipe import Recipe
from actdet.sources import Source, View, with_suffix
from actdet.support.files import NameTakenError, locked


@dataclass(frozen=True)
class Target:
    """The file of one recipe, for one view of a video."""

    view: View
    recipe: Recipe
    folder: Path
    name: str  # the video's id in that folder
    replaces: Path | None = None  # a file whose name it keeps, whatever that is

    @classmethod
    def beside(cls, stored: FeatureFile, recipe: Recipe) -> Self:
        """It replaces the file if the recipe is that file's own."""
        header, path = stored.header, stored.path
        replaces = path if recipe == header.recipe else None
        return cls(header.view, recipe, path.parent, Path(header.source.id).name, replaces)

    def place(self, source: Source) -> tuple[Path, FeatureFile | None]:
        """Its path, and the file that is there if that has this video's content."""
        vacant, outdated = [], []
        plain = Source(self.name).plain_id
        others = with_suffix(plain, source.path), with_suffix(plain, source.content)
        for name in dict.fromkeys([self.name, plain, *others]):
            for tag in file.tags(self.recipe, self.view):
                if not (path := self.folder / f"{name}{tag}.npz").exists():
                    vacant.append(path)
                    break
                try:
                    stored = FeatureFile.open(path, name + tag)
                except InputError as error:
                    if not isinstance(error, NewerFormatError) and file.is_damaged(path):
                        outdated.append(path)
                    break
                header = stored.header
                same_content = header.source.content == source.content
                if not same_content and header.source.path != source.path:
                    break
                if str(header.view) != str(self.view):  # as of a video named `cam@left`
                    break
                if header.recipe == self.recipe:
                    if same_content:
                        return path, stored
                    outdated.append(path)
                    break
        if not (outdated or vacant):
            raise InputError(f"{source}: other files in {self.folder} have taken its name.")
        return (outdated or vacant)[0], None

    def write(self, source: Source, features: NewFeatures) -> FeatureFile:
        """Chooses the name again under a lock, because another process may have taken it."""
        shown = replace(
            source, fingerprint=source.content, regions=(self.view,) if self.view else ()
        )
        header = replace(features.header, recipe=self.recipe, source=shown)
        while True:
            with locked(self.folder / "names"), suppress(NameTakenError):
                path = self.replaces or self.place(source)[0]
                file.save(path, replace(features, header=header), is_new=not path.exists())
                name = path.relative_to(self.folder).with_suffix("").as_posix()
                return FeatureFile.open(path, name)
