"""Streams that run their work as late as CUDA allows, so that a missing wait gives wrong data."""

import threading
from collections import deque
from typing import NamedTuple


class Queue:
    def __init__(self):
        self.pending = deque()
        self.queued = self.finished = 0
        self.capture = None  # while the stream is capturing, the nodes of its graph

    def mark(self):
        return Mark(self, self.queued)


class Mark(NamedTuple):
    """A point in a queue: what an event records."""

    queue: Queue
    position: int

    @property
    def reached(self):
        return self.queue.finished >= self.position


class Engine:
    """Runs queued work, one item at a time whatever the thread."""

    def __init__(self):
        self._lock = threading.RLock()
        self._wanted = deque()
        self._running = False

    def add(self, queue, work):
        """`work` is a function, or a Mark to wait for."""
        with self._lock:
            queue.pending.append(work)
            queue.queued += 1

    def reach(self, mark):
        with self._lock:
            self._wanted.append(mark)
            if self._running:  # the garbage collector freed something in the middle of a kernel
                return
            self._running = True
            try:
                while self._wanted:
                    self._run_to(self._wanted.popleft())
            finally:
                self._running = False

    def _run_to(self, mark):
        while not mark.reached:
            work = mark.queue.pending.popleft()
            try:
                self._run_to(work) if isinstance(work, Mark) else work()
            finally:
                mark.queue.finished += 1
