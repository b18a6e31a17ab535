"""A worker that behaves as its binary's entry says, to test the supervisor where there is no GPU."""

import os
import signal
import socket
import time

from codediff.gpu.messages import Outcome, Setup
from codediff.gpu.worker import serve


class Requests:
    def prepare(self, workload, baseline, arch):
        self.race(baseline, 1)
        return Setup("none", "none", 1e-3, "")

    def race(self, binary, bar):
        if binary.entry == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if binary.entry == "hang":
            time.sleep(600)
        return Outcome(1 / (binary.entry != "fail"))


serve(socket.socket(fileno=0), Requests())
