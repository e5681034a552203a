"""The encoder of sprites: a small network on each, and a maximum over them (Qi et al. 2017)."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, layer_norm, max_pool2d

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
"""Points across and down, between which the avatar's position is interpolated."""
SHAPE_FEATURES, AVATAR_FEATURES = 40, sum(GRID) + 4
JITTER, PLACE_DROPOUT = 2, 0.3
"""In training: the most half pixels by which the avatar is moved, and the share of samples in which
its position is hidden."""
COLOR_DROPOUT = 0.1
"""The probability that training shows a colour as unknown, since later levels bring new ones."""


_shared: ContextVar[dict | None] = ContextVar("shared", default=None)


@contextmanager
def shared_features() -> Iterator[None]:
    """Within it, one agent's encoders compute the features of the same observations only once.
    The weights must stand still meanwhile."""
    token = _shared.set({} if (known := _shared.get()) is None else known)
    try:
        yield
    finally:
        _shared.reset(token)


class SpriteEncoder(Encoder):
    """uint8 [B, history, TOKENS, COLUMNS] -> [B, features].

    It is an ensemble, and treats samples as `Ensemble` does. Each weight has a leading axis of
    members, so that they run as one batched network.
    Only with `own_motion` does it see the avatar move. A clone that does learns to keep it moving,
    whatever lies ahead (de Haan et al. 2019).
    """

    slots: Tensor
    scales: Tensor
    own_mask: Tensor

    def __init__(
        self,
        model: SpriteModel,
        history: int,
        features: int,
        dropout: float,
        own_motion: bool,
        members: int = 1,
    ) -> None:
        super().__init__(features)
        self.tokens, self.dropout = model.tokens, nn.Dropout(dropout)
        # Each colour's feature; a colour outside the palette has the last.
        slots = torch.full((256,), PALETTE_SIZE - 1)
        slots[[*model.palette]] = torch.arange(len(model.palette))
        own_mask = torch.tensor([1.0] * (AVATAR_FEATURES - 2) + [float(own_motion)] * 2)
        self.register_buffer("slots", slots, persistent=False)
        self.register_buffer("own_mask", own_mask, persistent=False)
        self.register_buffer("scales", torch.tensor(SCALES)[:, None, None, None], persistent=False)

        def uniform(inputs: int, rows: int, columns: int) -> nn.Parameter:  # as in nn.Linear
            return nn.Parameter(torch.empty(members, rows, columns).uniform_(-1, 1) / inputs**0.5)

        each, top = SHAPE_FEATURES + PALETTE_SIZE, history * (WIDTH + AVATAR_FEATURES)
        sizes = [(each, WIDTH), (WIDTH, WIDTH), (top, features), (features, features)]
        self.weights = nn.ParameterList(uniform(n, outputs, n) for n, outputs in sizes)
        # The layers on each sprite have no bias, which would cost a pass over all of them.
        self.biases = nn.ParameterList(uniform(n, 1, outputs) for n, outputs in sizes[2:])
        self.norm_gain = nn.Parameter(torch.ones(members, 1, features))
        self.norm_bias = nn.Parameter(torch.zeros(members, 1, features))

    def encode(self, observations: Tensor) -> Tensor:
        (_, _, third, fourth), count = self.weights, observations.shape[0]
        if apart := self.training or self.always_apart:
            x = self._pooled(observations, apart)
        else:
            x = self.maps(observations).transpose(0, 1).contiguous()
        x = torch.baddbmm(self.biases[0], self.dropout(x), third.mT)
        x = torch.addcmul(self.norm_bias, layer_norm(x, (self.features,)), self.norm_gain).relu()
        x = torch.baddbmm(self.biases[1], x, fourth.mT).relu()
        return x.transpose(0, 1).flatten(0, 1)[:count] if apart else x.mean(0)

    def maps(self, observations: Tensor) -> Tensor:
        """In play: what each member's upper layers read, [B, members, F]."""
        known = _shared.get() if not torch.is_grad_enabled() else None
        known, key = {} if known is None else known, (self, id(observations))
        if key not in known:
            known[key] = self._pooled(observations, apart=False).transpose(0, 1)
        return known[key]

    def first_member(self) -> Encoder:
        member = deepcopy(self)
        for weights in member.parameters():
            weights.data = weights.data[:1].clone()
        return member

    def matrices(self) -> list[Tensor]:
        return [*self.weights]

    def _pooled(self, observations: Tensor, apart: bool) -> Tensor:
        """[members, B, F]: the maxima over each step's sprites, and the avatar's own features."""
        first, second, _, _ = self.weights
        each, own = self._shared_inputs(observations, len(first) if apart else 1)
        if not observations.is_cpu:
            peaks = self._peaks(each[0].expand(len(first), -1, -1), first, second)
        elif apart:  # faster one member at a time
            peaks = torch.cat([*map(self._peaks, (x[0] for x in each), first, second)])
        else:
            peaks = self._shared_peaks(each[0][0], first, second)
        own = (own * self.own_mask).expand(len(first), -1, -1, -1)
        return torch.cat([peaks.reshape(*own.shape[:3], WIDTH), own], dim=3).flatten(2)

    def _peaks(self, each: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """The sprites' features [..., sprites, F] -> each step's maxima, for one member or all."""
        hidden = (each @ first.mT).relu_() @ second.mT
        # As an image with its channels last, whose maximum and gradient are the fastest.
        image = hidden.view(1, -1, self.tokens, WIDTH).movedim(3, 1)
        return max_pool2d(image, (1, self.tokens)).movedim(1, 3).relu()

    def _shared_peaks(self, each: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """As `_peaks`, where all members read the same sprites. On a CPU, 1×1 convolutions are up
        to twice as fast as matrix products, if their batch is large: so it is `tokens` long."""
        image = each.contiguous().view(self.tokens, 1, -1, each.shape[1]).movedim(3, 1)
        hidden = conv2d(image, first.flatten(0, 1)[..., None, None]).relu_()
        hidden = conv2d(hidden, second.flatten(0, 1)[..., None, None], groups=len(first))
        by_step = hidden.movedim(1, 3).reshape(-1, self.tokens, len(first), WIDTH)
        return by_step.amax(1).relu().transpose(0, 1)

    def _shared_inputs(self, observations: Tensor, groups: int) -> tuple[list[Tensor], Tensor]:
        """The sprites' features [groups, sprites, F], and the avatar's [groups, B, history, F].

        A CPU gets the first as a list of single groups, since one fits in its cache.
        """
        known = {} if (shared := _shared.get()) is None else shared
        if (key := (id(observations), groups, self.training)) not in known:
            dealt, count = observations, observations.shape[0]
            if groups > 1:  # sample i goes to group i modulo their count, and the first pad the end
                rows = torch.arange(-(-count // groups) * groups, device=dealt.device) % count
                dealt = dealt[rows.view(-1, groups).T.flatten()]
            parts = groups if dealt.is_cpu else 1
            each, own = zip(
                *map(self.inputs, dealt.chunk(parts) if parts > 1 else [dealt]), strict=True
            )
            by_group = [x.unflatten(1, (groups // parts, -1)).movedim(0, 2) for x in each]
            # It holds the observations, or their id could be used again.
            known[key] = by_group, torch.cat(own).unflatten(0, (groups, -1)), observations
        return known[key][:2]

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
        shapes = [x.to(precision) for x in shapes]  # a GPU's autocast widens some
        each = torch.cat([*shapes, shapes[0].new_zeros((PALETTE_SIZE, *shown.shape))]).flatten(1)
        slots = SHAPE_FEATURES + self._color_slots(columns[COLOR].long()).flatten()
        sprites = torch.arange(slots.shape[0], device=slots.device)
        each[slots, sprites] = 2 * columns[KIND].sign().flatten().to(precision)
        own = self._of_avatar(avatar[..., 0], signs[..., 0], moves[..., 0])
        return each, own.view(*observations.shape[:2], AVATAR_FEATURES)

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
        """From [2, B] each: its position on the screen, whether that is mirrored, and its move."""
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
        speed = (moves / SCALES[0]).erf()
        return torch.cat([place, (1 - signs.T) / 2, speed.T], dim=1)


def _sum(pair: Tensor) -> Tensor:
    return pair[:1] + pair[1:]
