"""The encoder of sprites: a small network on each, and a maximum over them (Qi et al. 2017)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from lfd.nets.encoders import Encoder
from lfd.sprites.model import (
    BOTTOM,
    COLOR,
    FILL,
    KIND,
    LEFT,
    MIRRORED,
    MOVE_X,
    MOVE_Y,
    NEW,
    PALETTE_SIZE,
    PIECE,
    RIGHT,
    SCREEN_WIDTH,
    STILL,
    TOP,
    USUAL_HEIGHT,
    SpriteModel,
)

WIDTH = 64
SCALES = (7.0, 28.0, 150.0)
"""In half pixels. Each length is squashed at all three, so that near and far both show. The error
function does that three times as fast as tanh."""
GRID = (15, 19)
"""Points across and down, between which the avatar's place is interpolated."""
SHAPE_FEATURES, AVATAR_FEATURES = 40, sum(GRID) + 4
JITTER, PLACE_DROPOUT = 2, 0.3
"""In training: the most half pixels by which the avatar is moved, and the share of samples in which
its place is hidden."""
COLOR_DROPOUT = 0.1
"""The chance that training shows a colour as unknown, since later levels bring new ones."""


class SpriteEncoder(Encoder):
    """uint8 [B, history, TOKENS, COLUMNS] -> [B, features].

    Only with `own_motion` does it see the avatar move. A clone that does learns to keep it moving,
    whatever lies ahead (de Haan et al. 2019).
    """

    slots: Tensor
    scales: Tensor

    def __init__(
        self, model: SpriteModel, history: int, features: int, dropout: float, own_motion: bool
    ) -> None:
        super().__init__(features)
        self.tokens, self.own_motion = model.tokens, own_motion
        # Each colour's feature; a colour outside the palette has the last.
        slots = torch.full((256,), PALETTE_SIZE - 1)
        slots[[*model.palette]] = torch.arange(len(model.palette))
        self.register_buffer("slots", slots, persistent=False)
        self.register_buffer("scales", torch.tensor(SCALES)[:, None, None, None], persistent=False)
        # Biases would cost a pass over all sprites, and the colours serve as one.
        self.each = nn.Sequential(
            nn.Linear(SHAPE_FEATURES + PALETTE_SIZE, WIDTH, bias=False),
            nn.ReLU(inplace=True),
            nn.Linear(WIDTH, WIDTH, bias=False),
        )
        self.top = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(history * (WIDTH + AVATAR_FEATURES), features),
            *(nn.LayerNorm(features), nn.ReLU(), nn.Linear(features, features), nn.ReLU()),
        )

    def inputs(self, observations: Tensor) -> tuple[Tensor, ...]:
        """The features of each sprite [F, B * history * tokens], and the avatar's own.

        Features come first, so that every operation runs along long rows.
        """
        columns = observations[:, :, : self.tokens].flatten(0, 1).movedim(2, 0).contiguous().float()
        mirrored = columns[MIRRORED, :, :1]
        signs = 1 - 2 * torch.stack([mirrored % 2, (mirrored / 2).floor()])
        low, high = columns[LEFT : TOP + 1 : 2], columns[RIGHT : BOTTOM + 1 : 2]
        moves = signs * (columns[MOVE_X : MOVE_Y + 1] - STILL)
        avatar = low[..., :1] + high[..., :1]
        if self.training:
            avatar = avatar + torch.randint_like(avatar, -JITTER, JITTER + 1)
        # The avatar's shape would tell which way it is heading, so it shows only its colour.
        shown = columns[KIND].sign() * torch.arange(self.tokens, device=columns.device).sign()
        rest = torch.stack([columns[FILL], columns[KIND]])
        lengths = signs * (low + high - avatar), high - low, moves, rest
        precision = torch.bfloat16 if self.in_bfloat16 else torch.float32
        shapes = self._of_each(*((x * shown).to(precision) for x in lengths))
        each = torch.cat([*shapes, shapes[0].new_zeros((PALETTE_SIZE, *shown.shape))]).flatten(1)
        slots = SHAPE_FEATURES + self._color_slots(columns[COLOR].long()).flatten()
        sprites = torch.arange(slots.shape[0], device=slots.device)
        each[slots, sprites] = 2 * columns[KIND].sign().flatten().to(precision)
        own = self._of_avatar(avatar[..., 0], signs[..., 0], moves[..., 0])
        return each, own.view(*observations.shape[:2], AVATAR_FEATURES)

    def encode(self, *inputs: Tensor) -> Tensor:
        each, own = inputs
        hidden = self.each(each.T).view(1, -1, self.tokens, WIDTH)
        # As a picture with its channels last, whose maximum and gradient are the fastest.
        peaks = max_pool2d(hidden.movedim(3, 1), (1, self.tokens)).movedim(1, 3).relu()
        return self.top(torch.cat([peaks.reshape(-1, own.shape[1], WIDTH), own], dim=2).flatten(1))

    def _color_slots(self, colors: Tensor) -> Tensor:
        slots = self.slots[colors]
        if not self.training:
            return slots
        hidden = torch.rand(len(slots), PALETTE_SIZE, device=slots.device) < COLOR_DROPOUT
        return slots.masked_fill(hidden.gather(1, slots), PALETTE_SIZE - 1)

    def _of_each(self, offsets: Tensor, sizes: Tensor, moves: Tensor, rest: Tensor) -> list[Tensor]:
        """`offsets`, of a sprite's middle from the avatar's, and `moves` are in half pixels."""
        gaps, (fill, kind) = (offsets.abs() - sizes).relu(), rest.split(1)
        lengths = torch.cat([offsets - sizes, offsets + sizes, offsets, gaps, gaps[:1] + gaps[1:]])
        squashed = (lengths * (1 / self.scales).to(lengths.dtype)).erf_()
        squashed[:, 6:] = 1 - squashed[:, 6:]  # nearness, so that a maximum finds the nearest
        direction, speed = offsets / (_sum(offsets.abs()) + 1), (moves / SCALES[0]).erf()
        return [
            squashed.flatten(0, 1),
            direction,
            speed,
            2 * (moves / SCALES[1]).erf(),
            -_sum(direction * speed),  # how fast it closes in
            _sum(moves.abs()).sign(),
            sizes.clamp(min=1).log() - 2,
            fill / 255,
            (kind == NEW).to(kind.dtype),
            (kind == PIECE).to(kind.dtype),
        ]

    def _of_avatar(self, middle: Tensor, signs: Tensor, moves: Tensor) -> Tensor:
        """From [2, B] each: its place on the screen, whether that is mirrored, and its move."""
        places = []
        for axis, (extent, points) in enumerate(
            zip((SCREEN_WIDTH, USUAL_HEIGHT), GRID, strict=True)
        ):
            share = (0.5 + signs[axis] * (middle[axis] / extent - 1) / 2).clamp(0, 1)
            distances = share[:, None] * (points - 1) - torch.arange(points, device=share.device)
            places.append((1 - distances.abs()).relu())
        place = torch.cat(places, dim=1)
        if self.training:
            place = place * (torch.rand_like(place[:, :1]) >= PLACE_DROPOUT)
        speed = (moves / SCALES[0]).erf() * float(self.own_motion)
        return torch.cat([place, (1 - signs.T) / 2, speed.T], dim=1)


def _sum(pair: Tensor) -> Tensor:
    return pair[:1] + pair[1:]
