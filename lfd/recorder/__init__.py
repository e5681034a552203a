"""Make new demonstrations: record a person's play, or collect an agent's."""
