"""ACFs from CompileIQ, through its public ask-and-tell interface."""

import contextlib
import importlib.util
import json
import logging
import os
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from codediff.model.errors import Error, install_extra
from codediff.support import process

_PUBLISHED_TAG = "search-spaces-2026.05.22"  # a later one would give a seed other candidates
_PUBLISHED_RELEASES = ((13, 3),)  # of the compilers that it has spaces for
POOL = 16
# With CompileIQ's defaults so small a pool soon breeds one binary over and over.
BREEDING = MappingProxyType({"survivor_count": 8, "mutation_probability": 0.2})
SPACES = ("ptxas", "nvcc", "both")
_starting = threading.Lock()  # two at once would register CompileIQ's engine twice, which breaks it


class Proposal(NamedTuple):
    acf: bytes | None
    nvcc_acf: bytes | None
    param_id: Any


def is_installed() -> bool:
    return importlib.util.find_spec("compileiq") is not None


def releases(space: str = "ptxas") -> tuple[tuple[int, ...], ...]:
    """The CUDA releases that there is a search space for, the newest first. A mirror's manifest tells its own."""
    if not (mirror := os.environ.get("CIQ_SEARCH_SPACES_DIR")):
        return _PUBLISHED_RELEASES
    try:
        entries = json.loads(Path(mirror, "manifest.json").read_bytes())["entries"]
        listed = [
            {
                tuple(map(int, entry["compiler_version"].split(".")[:2]))
                for entry in entries
                if (entry["compiler"], entry.get("variant", "default")) == (compiler, "default")
            }
            for compiler in (("ptxas", "nvcc") if space == "both" else (space,))
        ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        logging.getLogger("codediff").debug("The mirror's manifest was not read: %s", error)
        return _PUBLISHED_RELEASES  # CompileIQ says what is wrong when it reads the same file
    return tuple(sorted(set.intersection(*listed), reverse=True)) or _PUBLISHED_RELEASES


def what_it_fits(space: str = "ptxas") -> str:
    return f"CompileIQ's search space fits ptxas {' or '.join(map(_dotted, releases(space)))}"


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release[:2]))


class AcfSource:
    """One evolving population. It starts in the background, since loading CompileIQ takes seconds."""

    def __init__(
        self,
        seed: int,
        space: str | os.PathLike[str] = "ptxas",
        pool: int = POOL,
        breeding: Mapping[str, float] = BREEDING,
        release: tuple[int, ...] | None = None,
    ) -> None:
        """`release` is that of the ptxas which will get the ACFs; by default the newest that has a space."""
        if not is_installed():
            raise Error("CompileIQ is not installed, so no ACFs can be made.", install_extra("acf"))
        self._space, self._pool, self._breeding = space, pool, breeding
        self._version = _dotted(release or releases(str(space))[0])
        self._stack = contextlib.ExitStack()
        self._search: Future[Any] = Future()
        self._search.set_running_or_notify_cancel()
        self._unscored, self._closed = 0, False
        # Not a daemon: native code aborts if it is cut off.
        threading.Thread(target=self._start, args=(seed,)).start()

    def ask(self) -> list[Proposal]:
        """The next generation, or nothing while some of the last one have no score."""
        search = process.result_of(self._search, process.default_deadline())
        if self._unscored:
            return []
        proposals = []
        for candidate in search.ask():
            parts = [
                bytes.fromhex(part)
                for part in (candidate.params if self._space == "both" else [candidate.params])
            ]
            acfs = (None, parts[0]) if self._space == "nvcc" else (parts[0], parts[1] if parts[1:] else None)
            proposals.append(Proposal(acfs[0], acfs[1], candidate.param_id))
        self._unscored = len(proposals)
        return proposals

    def tell(self, proposal: Proposal, score: float) -> None:
        """Lower is better."""
        from compileiq.utils.validation import Score

        self._search.result().tell([Score(score=float(score), param_id=proposal.param_id, num_objectives=1)])
        self._unscored -= 1

    def close(self) -> None:
        """CompileIQ's own finaliser fails at exit, so it is closed here, as soon as it has started."""
        self._closed = True
        self._search.add_done_callback(lambda _: self._stack.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, seed: int) -> None:
        try:
            with _starting:
                self._search.set_result(None if self._closed else self._open(seed))
        except Exception as error:  # a failed download, a damaged file or a broken installation
            self._search.set_exception(
                Error(
                    f"CompileIQ's search space did not load: {str(error)[:300]}",
                    "It downloads from GitHub on first use. Offline, set CIQ_SEARCH_SPACES_DIR to a folder "
                    "with that release's files, or name one file with search_space=.",
                )
            )

    def _open(self, seed: int) -> Any:
        from compileiq.backends import EngineConfig
        from compileiq.ciq import Search
        from compileiq.search_spaces.compilers import LocalSearchSpaceBin, NvccSearchSpace, PtxasSearchSpace
        from compileiq.types import SearchConfiguration, WorkerTypes

        tag = (
            "latest" if os.environ.get("CIQ_SEARCH_SPACES_DIR") else _PUBLISHED_TAG
        )  # a mirror is its own pin
        published = {
            "ptxas": PtxasSearchSpace(self._version, tag=tag),
            "nvcc": NvccSearchSpace(self._version, tag=tag),
        }
        spaces: dict[str, Any] = {**published, "both": list(published.values())}
        search = Search(
            objective_function=lambda _: 0.0,  # never called: the scores come through tell()
            search_space=spaces.get(str(self._space)) or LocalSearchSpaceBin(self._space),
            search_config=SearchConfiguration(generations=1_000_000, pool_size=self._pool),
            worker_type=WorkerTypes.MANUAL,
            engine=EngineConfig(name="amber", options={"seed": seed, **self._breeding}),
            cache_folder=Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="codediff-"))),
            exit_on_failure=False,
            disable_progress_bar=True,
        )
        return self._stack.enter_context(search)
