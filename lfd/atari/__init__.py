"""Games, actions, the screen pipeline, the emulator, and replay."""
