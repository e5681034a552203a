"""The one training loop, which knows no particular agent."""
