"""Copies a launch's arguments, and has another process optimize its kernel while the program runs on."""

import atexit
import os
import pickle
import threading
from collections.abc import Callable, Iterator

import psutil

from codediff.frontends.interception import Launched
from codediff.frontends.launching import reason_for
from codediff.gpu.messages import GREETING
from codediff.model.errors import Error
from codediff.model.job import Call
from codediff.optimizer import standby
from codediff.optimizer.options import Options
from codediff.optimizer.outcomes import Outcome
from codediff.optimizer.request import Request, send
from codediff.programs.arguments import Arguments
from codediff.toolchain import compatibility, device
from codediff.toolchain.driver import cu, relaxed_capture_mode

MOST_BYTES = 2**31  # of one launch's arrays
_COPIES_ON_GPU, _COPIES_ON_HOST = (
    6,
    5,
)  # of those arrays, while they are checked; derived inputs can be larger
_CONTEXT_BYTES = 2**29
_SHARE_OF_FREE = 0.5  # of the memory that is free, since the program may still want some
_DEADLINE = 300.0

_running: dict["Background", int] = {}  # with the bytes of their arrays
_changing = threading.Lock()
if hasattr(os, "register_at_fork"):  # a forked child must not stop its parent's processes as it exits
    os.register_at_fork(after_in_child=_running.clear)


class Busy(Exception):
    """Other kernels take all the room now, so this one must ask again later."""


class Background:
    """It calls `report` on a thread of its own: with each outcome, or with why there is no final one."""

    def __init__(
        self,
        launched: Launched,
        identity: str,
        options: Options,
        earlier: Outcome | None,
        report: Callable[[Outcome | str], None],
    ) -> None:
        assert isinstance(launched.call, Call)
        standby.check_interpreter()
        ordinal = device.current_device()
        compatibility.check_second_process(ordinal)
        self._arguments, self._report = Arguments(launched.call), report
        self._child: standby.SearchProcess | None = None
        self._thread = threading.Thread(target=self._follow, name="codediff.optimize", daemon=True)
        with _changing, relaxed_capture_mode():  # another thread may be recording a graph
            _check_room(self._arguments.size)
            _running[self] = self._arguments.size
            try:
                # The child imports the compilers, and makes its context, while the arguments are copied.
                self._child = standby.new_process()
                assert self._child.stdin is not None
                pickle.dump(ordinal, self._child.stdin)
                self._child.stdin.flush()
                call = self._arguments.copied(launched.stream)
                typed = launched.retype(call) if launched.retype else call
                call = typed if isinstance(typed, Call) else typed()
                self._request = Request(
                    call, identity, device.require_gpu(ordinal), ordinal, options, earlier
                )
                self._thread.start()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        if self._child:
            self._child.stop()
        _running.pop(self, None)

    def wait(self) -> None:
        self._thread.join()

    def _follow(self) -> None:
        deadline = threading.Timer(_DEADLINE, self.stop)
        deadline.daemon = True
        deadline.start()
        try:
            for answer in self._answers():
                self._report(answer)
                if isinstance(answer, str) or answer.ends_search:
                    break
        except (EOFError, OSError):
            self._report("The process that optimizes it was stopped, or died.")
        except Exception as error:
            self._report(reason_for(error))
        finally:
            deadline.cancel()
            self.stop()
            assert self._child is not None
            self._child.close()

    def _answers(self) -> Iterator[Outcome | str]:
        assert self._child and self._child.stdin and self._child.stdout
        try:
            send(self._request, self._arguments.memory, self._child.stdin)
        except BrokenPipeError:  # it could not read the request, and says why
            pass
        except Exception as error:
            raise Error(f"It cannot be sent to the process that optimizes it: {error}.") from None
        del self._arguments, self._request
        while (line := self._child.stdout.readline()) and not line.endswith(GREETING):
            pass
        while True:
            yield pickle.load(self._child.stdout)  # the other end is our own process


def wait_for_all() -> None:
    for each in list(_running):
        each.wait()


@atexit.register
def stop_all() -> None:
    for each in list(_running):
        each.stop()


def _check_room(size: int) -> None:
    def fits(sizes: list[int]) -> bool:
        on_gpu = sum(_COPIES_ON_GPU * own + _CONTEXT_BYTES for own in sizes)
        return on_gpu <= _SHARE_OF_FREE * free_on_gpu and (
            _COPIES_ON_HOST * sum(sizes) <= _SHARE_OF_FREE * free_on_host
        )

    if size > MOST_BYTES:
        raise Error(f"Its arrays take {size:,} bytes, and at most {MOST_BYTES:,} are copied for a check.")
    free_on_gpu, free_on_host = int(cu.MemGetInfo()[0]), int(psutil.virtual_memory().available)
    if _running and (len(_running) >= standby.MOST_AT_ONCE or not fits([size, *_running.values()])):
        raise Busy
    if not fits([size]):
        raise Error("There is too little free memory to check another binary on copies of its arguments.")
