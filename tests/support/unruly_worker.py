"""A worker that behaves as its binary's entry says, to test the supervisor where there is no GPU."""

import os
import signal
import time

from codediff.gpu.messages import Outcome, Setup
from codediff.gpu.worker import serve


class Requests:
    def enter(self, device):
        pass

    def prepare(self, workload, baseline, arch):
        self.setup = lambda: Setup("none", "none", 1e-3, "")
        self.measure(baseline, 1)
        return self.setup()

    def measure(self, binary, bar):
        print("as a kernel might", flush=True)
        if binary.entry == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if binary.entry == "hang":
            time.sleep(600)
        return Outcome(1 / (binary.entry != "fail"))


print("a banner", end="", flush=True)
serve(Requests())
