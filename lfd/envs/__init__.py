"""Gymnasium environments. `gymnasium.make("lfd.envs:lfd/Hybrid-v0")` imports this itself."""

import gymnasium

from lfd.envs.hybrid import HybridEnv as HybridEnv
from lfd.envs.wrapper import PolicyWrapper as PolicyWrapper

gymnasium.register("lfd/Hybrid-v0", "lfd.envs.hybrid:HybridEnv")
