"""Datasets on disk: Parquet steps and HDF5 frames, in shards."""
