"""Kill, starve and damage lfd at seeded places: `python -m benchmarks.faults --help`."""
