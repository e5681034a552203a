"""From features to values, logits and distributions."""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, one_hot

from lfd.nets.encoders import Encoder
from lfd.nets.targets import constant

Axes = Sequence[tuple[int, int, int]]
"""For each action (fire, vertical, horizontal); up and right are +1."""
AXIS_SIZES = (2, 3, 3)
HIDDEN = 256


class Dueling(nn.Linear):
    """Q = V + A - mean A (Wang et al. 2016)."""

    def __init__(self, features: int, actions: int) -> None:
        super().__init__(features, 1 + actions)

    def forward(self, features: Tensor) -> Tensor:
        outputs = super().forward(features)
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(-1, keepdim=True)


class SharedValue(nn.Linear):
    """Q = V + A, with `each` outputs for an action: [B, actions * each].

    Actions differ far less than states do, and here every sample teaches V. Unlike `Dueling`, it
    sends no gradient to the actions that were not taken.
    """

    def __init__(self, features: int, actions: int, each: int = 1) -> None:
        super().__init__(features, (1 + actions) * each)
        self.each = each

    def forward(self, features: Tensor) -> Tensor:
        outputs = super().forward(features).unflatten(1, (-1, self.each))
        return (outputs[:, :1] + outputs[:, 1:]).flatten(1)


Head = Callable[[int, int], nn.Linear]
"""Is made from the numbers of its features and of its outputs."""


def q_head(shared_value: bool, each: int = 1) -> Head:
    if shared_value:
        return partial(SharedValue, each=each)
    return lambda features, actions: nn.Linear(features, actions * each)


def network(encoder: Encoder, outputs: int, head: Head = nn.Linear) -> nn.Sequential:
    """An encoder with one head: observations -> [B, outputs]."""
    return nn.Sequential(encoder, head(encoder.features, outputs))


def trunk_and_heads(
    encoder: Callable[[], Encoder], shared: bool
) -> tuple[nn.Module, Callable[..., nn.Module]]:
    """A trunk, and what makes a head on it from the arguments of `network`.

    Unless it is shared, the trunk does nothing, and each head has an encoder of its own.
    """
    if not shared:
        return nn.Identity(), lambda *head: network(encoder(), *head)
    trunk = encoder()
    return trunk, lambda outputs, head=nn.Linear: head(trunk.features, outputs)


def last_layer(network: nn.Module) -> nn.Linear:
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]


def axis_classes(axes: Axes) -> Tensor:
    """int64 [A, 3]: fire 0/1, vertical none/up/down, horizontal none/right/left."""
    return torch.tensor(axes) % 3


class Codes(nn.Module):
    """A vector for each action. Calling it gives the table, [A, width]."""

    def __init__(self, table: Tensor, width: int) -> None:
        super().__init__()
        self.width = width
        self.table = constant(table)

    def forward(self) -> Tensor:
        return self.table


class Embeddings(Codes):
    """Learnt codes. Each column of `classes` [A, K] has its own embedding, and these are joined."""

    def __init__(self, classes: Tensor, widths: Sequence[int]) -> None:
        super().__init__(classes, sum(widths))
        counts = (classes.amax(0) + 1).tolist()
        self.columns = nn.ModuleList(map(nn.Embedding, counts, widths))

    def forward(self) -> Tensor:
        pairs = zip(self.columns, self.table.T, strict=True)
        return torch.cat([embedding(classes) for embedding, classes in pairs], -1)


def signed_codes(axes: Axes) -> Codes:
    return Codes(torch.tensor(axes, dtype=torch.float32), 3)


def hot_codes(axes: Axes) -> Codes:
    """The three axes' one-hots, joined and scaled to length 1."""
    hots = map(one_hot, axis_classes(axes).T, AXIS_SIZES)
    return Codes(torch.cat(list(hots), -1) / sqrt(3), sum(AXIS_SIZES))


class ActionIn(nn.Module):
    """A hidden layer on [features, code]. Without it, actions would rank alike in every state.

    Shapes: features [B, F] -> [B, A, width], or with actions [B] -> [B, width].
    """

    def __init__(self, features: int, codes: Codes) -> None:
        super().__init__()
        self.codes, self.width = codes, HIDDEN
        # In two halves, so that the features are multiplied once for all actions.
        self.of_state = nn.Linear(features, HIDDEN)
        self.of_code = nn.Linear(codes.width, HIDDEN, bias=False)

    def forward(self, features: Tensor, actions: Tensor | None = None) -> Tensor:
        state, codes = self.of_state(features), self.of_code(self.codes())
        return (state[:, None] + codes if actions is None else state + codes[actions]).relu()


class ActionGate(nn.Module):
    """features ⊙ leakyReLU(linear(code)) (after Oh et al. 2015). Shapes as in `ActionIn`."""

    def __init__(self, features: int, codes: Codes) -> None:
        super().__init__()
        self.codes, self.width = codes, features
        self.of_code = nn.Linear(codes.width, features)

    def forward(self, features: Tensor, actions: Tensor | None = None) -> Tensor:
        gates = leaky_relu(self.of_code(self.codes()))
        return features[:, None] * gates if actions is None else features * gates[actions]
