"""A dataset's sprites: the model that its training episodes give, and every step's tokens.

Both are cached, so a second training compiles nothing and replays nothing.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from lfd.atari.actions import held
from lfd.atari.emulator import allowed_actions
from lfd.common.files import json_checksum
from lfd.common.threads import torch_threads
from lfd.data.cache import arrays_file, cached, replayed, shard_key
from lfd.data.config import DataConfig
from lfd.sprites.model import SpriteModel
from lfd.store import splits
from lfd.store.dataset import Dataset, streamed

VERSION = 6
"""Raise it with any change to what is fitted, or the caches would keep the old."""
CLIPS, CLIP_FRAMES, MAX_DEATHS = 120, 100, 48
"""Bounds on what the fit reads, however large the data is."""


class DatasetSprites:
    """At one frame skip and pooling. `model` is a run's; without one, it is fitted."""

    def __init__(
        self, dataset: Dataset, config: DataConfig, model: SpriteModel | None = None
    ) -> None:
        self.dataset, self.config, self._given = dataset, config, model
        self.frame_skip, pooling = config.rate(dataset.episodes, dataset.path)
        self.flicker = pooling != "none"
        self._replays: dict[int, Path] = {}

    @cached_property
    def model(self) -> SpriteModel:
        if self._given:
            return self._given
        episodes = self.dataset.episodes
        spans = self.config.training(episodes)
        shards = sorted({int(episodes.at[span.episode, "shard"]) for span in spans})
        keys = [shard_key(self.dataset, shard) for shard in shards]
        name = self._name("model", [*map(astuple, spans)], keys)
        file = cached(self.dataset, shards[0], name, partial(self._fit, spans))
        return SpriteModel.read(json.loads(file.read_bytes()))

    def file(self, shard: int) -> Path:
        """The tokens of a shard's episodes."""
        name = self._name("sprites", self.model.backdrop, self.model.max_size, self.model.avatar)

        def make() -> bytes:
            rows = self.dataset.episodes.query(f"shard == {shard}")
            if not rows["full_screens"].all():
                self._replayed(shard)  # here, or each worker would replay them
            return arrays_file(self.dataset, shard, "sprites", self._tokens)

        return cached(self.dataset, shard, name, make)

    def screens(self, episode: int, rows: slice = slice(None)) -> Iterator[np.ndarray]:
        """In ALE's palette values: stored, or made by replay."""
        if self.dataset.episodes.at[episode, "full_screens"]:
            return self.dataset.full_screens(episode, rows)
        file = self._replayed(self.dataset.episodes.at[episode, "shard"])
        return streamed(file, str(episode), rows)

    def _replayed(self, shard: int) -> Path:
        if shard not in self._replays:
            screens = partial(replayed, self.dataset, observation="sprites")
            make = partial(arrays_file, self.dataset, shard, "replay", screens)
            self._replays[shard] = cached(self.dataset, shard, "screens", make)
        return self._replays[shard]

    def _name(self, kind: str, *facts: object) -> str:
        return f"{kind}_{json_checksum([VERSION, self.frame_skip, self.flicker, *facts])[:16]}"

    def _row_frames(self, episode: int) -> int:
        return int(self.dataset.episodes.at[episode, "frame_skip"])

    def _tokens(self, episode: int) -> Iterator[np.ndarray]:
        from lfd.sprites.tokens import steps, tokens  # brings numba

        stride = self.frame_skip // self._row_frames(episode)
        for sprites in steps(self.screens(episode), stride, self.flicker, self.model):
            yield tokens(sprites, self.model)

    def _fit(self, spans: Sequence[splits.Span]) -> bytes:
        from lfd.sprites.fit import MAX_LAG_FRAMES, Clip, fit  # brings numba

        def clip(span: splits.Span, stop: int, frames: int) -> Clip:
            row_frames = self._row_frames(span.episode)
            # A few rows at least, since a move is measured between two.
            rows = slice(max(span.start, stop - max(8, frames // row_frames)), stop)
            actions = held(self.dataset.actions(span.episode))[rows]
            screens = partial(self.screens, span.episode, rows)
            return Clip(screens, actions, row_frames, self.frame_skip // row_frames)

        ends = np.cumsum([span.stop - span.start for span in spans])
        count = min(CLIPS, -(-ends[-1] // CLIP_FRAMES))
        stops = np.arange(1, count + 1) * ends[-1] // count
        clips = [
            clip(spans[index], spans[index].stop - ends[index] + stop, CLIP_FRAMES)
            for index, stop in zip(ends.searchsorted(stops), stops, strict=True)
        ]
        lost = [(span, row) for span in spans for row in self._lost_lives(span)]
        deaths = [clip(*each, MAX_LAG_FRAMES) for each in lost[:: len(lost) // MAX_DEATHS + 1]]
        with torch_threads(1):  # so that sums round alike on any machine
            model = fit(clips, deaths, allowed_actions(self.dataset.game), self.flicker)
        return json.dumps(asdict(model)).encode()

    def _lost_lives(self, span: splits.Span) -> list[int]:
        lives = self.dataset.steps(span.episode)["lives"][span.start : span.stop]
        return lives.index[lives.diff() < 0].tolist()
