"""A trained agent on disk."""
