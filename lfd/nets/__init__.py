"""The parts that agents build their networks from."""
# ruff: noqa: F401

from lfd.nets.encoders import Encoder
from lfd.nets.heads import (
    ActionGate,
    ActionIn,
    Dueling,
    Embeddings,
    axis_classes,
    hot_codes,
    last_layer,
    network,
    q_head,
    signed_codes,
    trunk_and_heads,
)
from lfd.nets.sprites import shared_features
from lfd.nets.targets import Frozen, Target, constant
