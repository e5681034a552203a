"""lfd beside d3rlpy, cpprb, plain h5py and bare ALE: `python -m benchmarks.speed --help`."""
