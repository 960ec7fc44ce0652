"""What one installation of a runtime has answered. It is kept on disk, so that nothing is asked twice."""

import json
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from zlib import crc32

from platformdirs import user_cache_path

from explorer.errors import ExplorerError
from explorer.runtimes.runtime import Runtime


def cache_file(runtime: Runtime, subject: str) -> Path:
    """Installing another version of the runtime, or of the explorer, gives another name."""
    installation = getattr(runtime, "installation", "")
    if not installation:
        spec = find_spec(runtime.package)
        if spec is None or spec.origin is None:
            raise ExplorerError(f"{runtime.name} is not installed; run `pip install {runtime.package}`.")
        installation = stamp(spec.origin)
    key = crc32(ascii([runtime.name, installation, stamp(__file__)]).encode())
    return user_cache_path("onnx-rewrite-explorer") / f"{subject}-{runtime.package}-{key:08x}.json"


def stamp(file: str) -> str:
    """It changes whenever the file is written."""
    return f"{file} {Path(file).stat().st_ctime_ns}"


class Remembered:
    """For each question that the runtime was asked, its complaint, which is empty if it had none.

    The file has a line for each, so that several processes can add to it.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._complaints: dict[tuple[str, str], str] = {}
        self.topics_with_complaints: set[str] = set()  # For the others, nobody need spell out a question.
        with suppress(OSError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # Its writer was interrupted.
                    self.note(*json.loads(line))

    def complaint(self, topic: str, question: str) -> str | None:
        """None if it was never asked."""
        return self._complaints.get((topic, question))

    def note(self, topic: str, question: str, complaint: str) -> None:
        """For as long as this process runs."""
        self._complaints[topic, question] = complaint
        if complaint:
            self.topics_with_complaints.add(topic)

    def keep(self, topic: str, question: str, complaint: str) -> None:
        self.note(topic, question, complaint)
        with suppress(OSError):  # Then it is asked again next time.
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a") as file:
                file.write(f"\n{json.dumps([topic, question, complaint])}")


@cache
def remembered_of(runtime: Runtime) -> Remembered:
    return Remembered(cache_file(runtime, "answers"))
