"""The window that a person plays in."""
