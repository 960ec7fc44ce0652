"""A model's external data files: which may be read, and whether they are still what was opened."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from explorer.errors import ExplorerError


class DataFile:
    """One data file, as it was when the model was opened."""

    def __init__(self, path: Path, location: str) -> None:
        self.path = path  # With all links resolved.
        self.location = location  # As the model names it.
        with path.open("rb") as file:
            self._status = os.fstat(file.fileno())

    @property
    def size(self) -> int:
        return self._status.st_size

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse what is read inside if the file has been written to since it was opened, or meanwhile."""
        self.check()
        try:
            yield
        finally:
            self.check()

    def check(self) -> None:
        try:
            now = self.path.stat()
        except OSError:
            raise ExplorerError(
                f"The model's data file {self.location!r} is missing; put that file back beside the model."
            ) from None
        if (now.st_size, now.st_mtime_ns) != (self._status.st_size, self._status.st_mtime_ns):
            raise ExplorerError(
                f"The model's data file {self.location!r} has changed since the model was opened; "
                "save a recipe, open the model again and replay the recipe."
            )


class DataFiles:
    """The data files of one model. A model may not reach a file that is none of its business."""

    def __init__(self, folder: Path | None, model: Path | None) -> None:
        self._folder = folder
        self._model = model
        self._by_location: dict[str, DataFile] = {}

    def __iter__(self) -> Iterator[DataFile]:
        return iter(self._by_location.values())

    def open(self, location: str, tensor: str) -> DataFile:
        if location not in self._by_location:
            self._by_location[location] = DataFile(self._find(location, tensor), location)
        return self._by_location[location]

    def _find(self, location: str, tensor: str) -> Path:
        about = f"The tensor {tensor!r} keeps its data in"
        if self._folder is None:
            raise ExplorerError(f"{about} a separate file; open the model by its path.")
        folder = self._folder.resolve()
        named = Path(os.path.normpath(folder / location))
        real = Path(os.path.realpath(folder / location))
        is_inside = real.is_relative_to(folder) or self._is_beside_real_model(real, location)
        if not (named.is_relative_to(folder) and is_inside):
            raise ExplorerError(
                f"{about} {location!r}, outside the model's folder; copy that file beside the model."
            )
        if not real.is_file():
            raise ExplorerError(f"{about} {location!r}, which is missing; put that file beside the model.")
        return real

    def _is_beside_real_model(self, real: Path, location: str) -> bool:
        """In the Hugging Face cache, the model and its data are both links into one other folder."""
        if self._model is None:
            return False
        real_folder = self._model.resolve().parent
        return real.parent == real_folder or real == real_folder / location
