"""The pygame window, and what is pressed on the keyboard and on gamepads."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lfd.common.errors import LfdError, import_extra

KEYS = {
    **{name: name for name in ("up", "down", "left", "right")},
    **{"w": "up", "s": "down", "a": "left", "d": "right", "space": "fire"},
    **{"backspace": "rewind", "p": "pause", "return": "go", "escape": "quit"},
}
BUTTONS = {
    **{f"DPAD_{name.upper()}": name for name in ("up", "down", "left", "right")},
    **{"A": "fire", "B": "fire", "LEFTSHOULDER": "rewind", "RIGHTSHOULDER": "go", "START": "pause"},
}
STICK = {"LEFTX": ("left", "right"), "LEFTY": ("up", "down")}
STICK_TRAVEL = 2**14
"""A stick counts as pressed beyond half of its range."""


@dataclass(frozen=True)
class Controls:
    down: frozenset[str] = frozenset()
    """What is held, or was tapped since the last look."""
    pressed: frozenset[str] = frozenset()
    """What went down since the last look. `away` means that the window lost the keyboard."""


class Window:
    def __init__(self, pygame: Any) -> None:
        self.pygame = pygame
        self.gamepads = import_extra("pygame._sdl2.controller", "record")
        self.gamepads.init()
        self._buttons = {getattr(pygame, f"CONTROLLER_BUTTON_{b}"): x for b, x in BUTTONS.items()}
        self._stick = {getattr(pygame, f"CONTROLLER_AXIS_{a}"): x for a, x in STICK.items()}
        self._open_gamepads: list[Any] = []
        self._held: dict[tuple[str, int], str | None] = {}
        self._title, self._due = "", 0.0

    def controls(self) -> Controls:
        pressed = set()
        for event in self.pygame.event.get():
            if change := self._change(event):
                source, meaning = change
                if meaning and meaning != self._held.get(source):
                    pressed.add(meaning)
                self._held[source] = meaning
            elif event.type == self.pygame.QUIT:
                pressed.add("quit")
            elif event.type in (self.pygame.WINDOWFOCUSLOST, self.pygame.CONTROLLERDEVICEREMOVED):
                self._held.clear()
                pressed = pressed & {"quit"} | {"away"}
            elif event.type == self.pygame.CONTROLLERDEVICEADDED:
                self._open_gamepads.append(self.gamepads.Controller(event.device_index))
        held = filter(None, self._held.values())
        return Controls(frozenset({*held, *pressed}), frozenset(pressed))

    def _change(self, event: Any) -> tuple[tuple[str, int], str | None] | None:
        """A key, button or axis, and what it now asks for."""
        pygame = self.pygame
        if event.type in (pygame.KEYDOWN, pygame.KEYUP):
            meaning = KEYS.get(pygame.key.name(event.key))
            return ("key", event.key), meaning if event.type == pygame.KEYDOWN else None
        if event.type in (pygame.CONTROLLERBUTTONDOWN, pygame.CONTROLLERBUTTONUP):
            down = event.type == pygame.CONTROLLERBUTTONDOWN
            return ("button", event.button), self._buttons.get(event.button) if down else None
        if event.type == pygame.CONTROLLERAXISMOTION and event.axis in self._stick:
            meaning = self._stick[event.axis][event.value > 0]
            return ("axis", event.axis), meaning if abs(event.value) > STICK_TRAVEL else None
        return None

    def show(self, picture: np.ndarray, title: str) -> None:
        pygame, size = self.pygame, picture.shape[1::-1]
        window = pygame.display.get_surface() or pygame.display.set_mode(size, pygame.RESIZABLE)
        image = pygame.image.frombuffer(picture.data, size, "RGB")
        area = image.get_rect().fit(window.get_rect())
        window.fill("black")
        window.blit(
            image if area.size == size else pygame.transform.smoothscale(image, area.size), area
        )
        pygame.display.flip()
        if title != self._title:
            pygame.display.set_caption(title)
            self._title = title

    def wait(self, rate: float) -> None:
        """Keep to `rate` calls a second. A slow frame is made up for, but a long stall is not."""
        self._due = max(self._due + 1 / rate, time.monotonic() - 2 / rate)
        time.sleep(max(0, self._due - time.monotonic()))


@contextmanager
def open_window() -> Iterator[Window]:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    pygame = import_extra("pygame", "record")
    if sys.platform == "linux":  # or SDL falls back on a screen that nobody sees
        drivers = "x11,wayland" if "WAYLAND_DISPLAY" in os.environ else "x11"
        os.environ.setdefault("SDL_VIDEODRIVER", drivers)
    try:
        pygame.display.init()
    except pygame.error as error:
        raise LfdError(
            f"there is no display to open a window on ({error}); run lfd record on a desktop"
        ) from None
    try:
        yield Window(pygame)
    finally:
        pygame.quit()
