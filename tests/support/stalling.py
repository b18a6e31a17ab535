"""An executor that keeps a search running for as long as a test needs."""

import time
from concurrent.futures import Future, ThreadPoolExecutor


class Stalling(ThreadPoolExecutor):
    """Compiles so many candidates, one after another with a pause before each, and then none."""

    def __init__(self, left, pause=0.0):
        super().__init__(1)
        self.left, self.pause = left, pause

    def submit(self, task, *arguments):
        self.left -= 1
        if self.left < 0:
            return Future()
        super().submit(time.sleep, self.pause)
        return super().submit(task, *arguments)
