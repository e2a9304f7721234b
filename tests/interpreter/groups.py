"""Asynchronous work that each thread commits in groups. None finishes before it is waited for."""

import numpy as np


class Groups:
    def __init__(self, size):
        self.committed, self.finished = np.zeros((2, size), np.int64)
        self.pending = []

    def add(self, lanes, finish):
        """`finish(chosen)` is told which of `lanes` have now waited for their part."""
        self.pending.append((lanes, self.committed[lanes], np.ones(len(lanes), bool), finish))

    def commit(self, mask):
        self.committed = self.committed + mask

    def wait(self, mask, allowed):
        """All but the latest `allowed` groups of these lanes finish."""
        self.finished = np.maximum(self.finished, (self.committed - allowed) * mask)
        for lanes, group, waiting, finish in self.pending:
            if (due := waiting & (group < self.finished[lanes])).any():
                waiting &= ~due
                finish(due)
        self.pending = [work for work in self.pending if work[2].any()]
