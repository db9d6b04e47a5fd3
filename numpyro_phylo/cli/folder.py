"""The folder of results, in which nothing is replaced unasked."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.files import remove_drafts

CHECKPOINT = "checkpoint.nc"
RESULTS_OF_A_SUMMARY = ["posterior.nc", "summary.nex", "report.html"]
_LOGS = [f"chain{'[0-9]' * n}.{ending}" for n in range(1, 5) for ending in ("log", "*.trees")]
RESULTS_OF_A_RUN = [*RESULTS_OF_A_SUMMARY, "trees.nex", *_LOGS]


class Folder:
    """By default it is in the working folder, and named after a file.

    :param results: patterns for the names that the command writes.
    """

    def __init__(self, given: Path | None, file: Path, ending: str, results: list[str]) -> None:
        self.path = given or Path(f"{Path(file.name.removesuffix('.gz')).stem}-{ending}")
        self._results = results

    def results(self) -> list[Path]:
        return [path for pattern in self._results for path in self.path.glob(pattern)]

    def check(self, inputs: Iterable[Path | None], may_replace: bool, advice: str) -> None:
        earlier = self.results()
        if both := {x.resolve() for x in inputs if x} & {x.resolve() for x in earlier}:
            raise InputError(f"The results would replace the input {min(both)}. Change --out.")
        if earlier and not may_replace:
            raise InputError(f"{self.path} already holds {earlier[0].name}. {advice}")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make it, and keep other commands out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another command is writing to {self.path}. Change --out.") from None
        with lock:
            for pattern in self._results:
                remove_drafts(self.path, pattern)
            yield
