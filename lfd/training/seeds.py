"""Seeds for the games that train or choose a run. No evaluation can use them."""

from typing import Literal, get_args

from lfd.play.protocol import MOST_EPISODES, MOST_SEED

Purpose = Literal["selection", "score checks", "rollouts"]


def first_seed(purpose: Purpose, seed: int) -> int:
    """Games count up from it. Evaluations have the first block of seeds, and each purpose one."""
    block = 1 + get_args(Purpose).index(purpose)
    return (block * (MOST_SEED + 1) + seed) * MOST_EPISODES
