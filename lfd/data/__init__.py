"""Datasets as torch sees them: use these with a stock `DataLoader` in a loop of your own."""

from lfd.data.intervals import serial_mean, serial_means
from lfd.data.samplers import PrioritizedBatchSampler, WeightedBatchSampler
from lfd.data.transitions import Transitions, collate

__all__ = [
    "PrioritizedBatchSampler",
    "Transitions",
    "WeightedBatchSampler",
    "collate",
    "serial_mean",
    "serial_means",
]
