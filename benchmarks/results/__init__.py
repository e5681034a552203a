"""The scores in docs/results.md."""
