"""A wide sum tree: few levels, so that a whole batch costs a few NumPy calls."""

import numpy as np

WIDTH = 16
TOP = 4096
"""The most nodes on the top level, which is searched directly."""
JUST_UNDER = 1 - 2**-50


class SumTree:
    """Parents are summed afresh from their children, so rounding errors never build up."""

    def __init__(self, values: np.ndarray) -> None:
        self.levels = [np.array(values, np.float64)]
        while len(level := self.levels[-1]) > TOP:
            self.levels[-1] = np.pad(level, (0, -len(level) % WIDTH))
            self.levels.append(self.levels[-1].reshape(-1, WIDTH).sum(axis=1))
        self.leaves = self.levels[0][: len(values)]

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.leaves[indices] = values
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            indices = indices // WIDTH
            parents[indices] = children.reshape(-1, WIDTH).take(indices, axis=0).sum(axis=1)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The leaves at these shares, in [0, 1), of the total. A leaf of 0 is never found."""
        top = self.levels[-1]
        ends = top.cumsum()
        mass = shares * (ends[-1] * JUST_UNDER)
        nodes = ends.searchsorted(mass, side="right")
        mass = np.maximum(mass - (ends[nodes] - top[nodes]), 0)
        rows = np.arange(len(nodes))
        for level in self.levels[-2::-1]:
            children = level.reshape(-1, WIDTH).take(nodes, axis=0)
            ends = children.cumsum(axis=1)
            mass = np.minimum(mass, ends[:, -1] * JUST_UNDER)
            child = (ends > mass[:, None]).argmax(axis=1)
            mass = np.maximum(mass - (ends - children)[rows, child], 0)
            nodes = nodes * WIDTH + child
        return nodes
