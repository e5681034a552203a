"""A trained policy, to use in a script of your own."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent, Value
from lfd.agents.players import Player
from lfd.batch import Needs
from lfd.common.errors import LfdError
from lfd.data import Transitions
from lfd.envs import HybridEnv, PolicyWrapper
from lfd.nets.auxiliary import AuxiliaryHeads
from lfd.nets.encoders import Encoder
from lfd.play.game import player_random
from lfd.play.policies import AgentPolicy, draw, in_float32, with_play_settings
from lfd.play.view import SHOWN, Moment, View
from lfd.runs.run import Run, own_player
from lfd.store.dataset import Dataset
from lfd.training.machine import find_device

Adjust = Callable[[Tensor, Tensor], Tensor]
"""(features [B, F], probabilities [B, A]) -> probabilities [B, A]."""
CHUNK = 256
"""Observations in one pass through a network, so that any number fit in memory."""


def load(
    run: str | Path,
    player: str | None = None,
    device: str = "cpu",
    *,
    trust_code: bool = False,
    agent: type[Agent] | None = None,
    **settings: Any,
) -> "TrainedPolicy":
    """Open a run's player as a policy.

    Args:
        run: The run's folder.
        player: One of the agent's players; by default its first.
        device: Where the network runs.
        trust_code: Run the Python files that the run keeps. They can do all that you can.
        agent: The class of your own that the run was trained with.
        settings: Play settings, such as `temperature`, in place of the run's.
    """
    opened = Run(run, trust_code)
    trained = opened.agent(agent).to(find_device(device))
    player = own_player(trained, player)
    trained, changed = with_play_settings(trained, [player], settings)
    return TrainedPolicy(opened, trained, player, changed[player])


class _Episode:
    """A player's state in one game."""

    def __init__(self, view: View, random: np.random.Generator) -> None:
        self.random, self.state = random, None
        self.past_actions = deque([0] * view.past_actions, maxlen=view.past_actions)
        self.plan: deque[int] = deque()


class TrainedPolicy:
    """What `lfd.load` gives. It remembers its own actions, so call `reset` before each game.

    Observations are uint8: [history, 64, 10] of sprites, [history, 84, 84] in grey,
    [history, 3, 84, 84] in colour, or [history, 128] from RAM. Actions are indices into `actions`.
    """

    online_frames = 0
    """The frames that were played to train or choose it."""

    def __init__(self, run: Run, agent: Agent, player: str, changed: dict[str, Any]) -> None:
        self._run, self._changed, self._view = run, changed, AgentPolicy(agent, player).view
        self.module, self.player = agent, player
        self.game, self.actions = self._view.game, self._view.actions
        self.history, self.frame_skip = self._view.history, self._view.frame_skip
        self.pooling, self.observation = self._view.pooling, self._view.observation
        self.online_frames = run.config["online_frames"]
        self._random = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin a game. With a seed, the draws are those of `evaluate`'s episode of that seed."""
        self._random = self._random if seed is None else player_random(seed)
        self._episodes = [_Episode(self._view, self._random)]

    def __call__(self, observation: Any) -> int:
        """The action for the game's next step."""
        return self._act(self._checked(observation, limit=1), self._episodes[:1])[0]

    def observe(self, observation: Any, action: int) -> None:
        """Follow a step that somebody else played."""
        if action not in range(len(self.actions)):
            raise LfdError(f"action is {action}; use 0 to {len(self.actions) - 1}")
        self._episodes[0].plan = deque([int(action)])
        self(observation)

    def play(self, env: gymnasium.Env, seed: int | None = None) -> Iterator[tuple[Any, ...]]:
        """One game. Each step gives the observation acted on, the action, the reward and info."""
        (observation, _), over = env.reset(seed=seed), False
        self.reset(seed)
        while not over:
            after, reward, terminated, truncated, info = env.step(action := self(observation))
            yield observation, action, reward, info
            observation, over = after, terminated or truncated

    @torch.inference_mode()
    def probabilities(self, observations: Any) -> np.ndarray:
        """float32 [B, actions], were each of these the game's next step. It changes no state.

        An option counts for the action that it begins with.
        """
        policy, episode = AgentPolicy(self.module, self.player), self._episodes[0]
        batch = torch.tensor(self._checked(observations), device=policy.device)
        past = torch.tensor([episode.past_actions], dtype=torch.int64, device=policy.device)
        with in_float32(policy.device):
            choices = policy.player_after(episode.state)(batch, past.expand(len(batch), -1))
        firsts = [self.module.expand(c, episode.past_actions)[0] for c in range(choices.shape[1])]
        return choices.numpy(force=True) @ np.eye(len(self.actions), dtype=np.float32)[firsts]

    @torch.no_grad()
    def features(self, observations: Any) -> Tensor:
        """float32 [B, features], from the agent's first encoder."""
        return self._in_chunks(first_encoder(self.module), observations)

    @torch.no_grad()
    def auxiliary(self, observations: Any) -> dict[str, Tensor]:
        """For each `--auxiliary` label, its probabilities [B, columns, classes].

        A column that training never knew, such as a byte that never varies, is NaN.
        """
        heads: Any = next((m for m in self.module.modules() if isinstance(m, AuxiliaryHeads)), None)
        if heads is None:
            raise LfdError(f"{self._run.path}: has no auxiliary heads; train it with --auxiliary")
        features = self._in_chunks(heads.features, observations)
        return {
            name: head(features).exp().where(head.taught[:, None], torch.nan)
            for name, head in heads.items()
        }

    def adjusted(self, adjust: Adjust, online_frames: int = 0) -> "TrainedPolicy":
        """A policy on the same weights that plays `adjust(features, probabilities)`.

        Args:
            adjust: From [B, features] and this policy's [B, actions] to other probabilities.
            online_frames: Those that were played to make `adjust`. They add to this policy's.
        """
        if self._view.recurrent or type(self.module).expand is not Agent.expand:
            raise LfdError(
                f"{self._run.path}: {self.player} has a memory or options, so it cannot be "
                "adjusted; use a run of auto, or of bc without --memory"
            )
        agent = Adjusted(self.module, self.player, adjust)
        policy = TrainedPolicy(self._run, agent, own_player(agent), self._changed)
        policy.online_frames = self.online_frames + online_frames
        return policy

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, None]:
        """As Stable-Baselines3's, for one game or a vector of them.

        The policy keeps each game's state itself, until `episode_start` says that it is new.
        """
        observations = self._checked(observation)
        one = np.ndim(observation) < observations.ndim
        episodes, count = self._episodes, len(observations)
        episodes += [_Episode(self._view, self._random) for _ in range(count - len(episodes))]
        for row in np.flatnonzero(False if episode_start is None else episode_start):
            episodes[row] = _Episode(self._view, self._random)
        actions = np.array(self._act(observations, episodes[:count], deterministic))
        return actions.squeeze(0) if one else actions, None

    def make_env(self, dataset: str | Path | None = None, **settings: Any) -> HybridEnv:
        """An environment that shows what the policy was trained on, by default from no-op starts.

        With a dataset, or `starts="human"`, the openings are of the run's training episodes.
        """
        if dataset is None and settings.get("starts") in ("human", "open-loop"):
            dataset = self._run.config["dataset"]["path"]
        if dataset is not None:
            own = self._own_split(Dataset(dataset), settings)
            if not (own or settings.keys() & {"split", "fold", "held_out"}):
                raise LfdError(
                    f"{dataset}: the run trained on none of it, so evaluate starts from all of "
                    "it; pass split= to open from it all the same"
                )
            settings |= own
        shown = "game", "mode", "difficulty", *SHOWN
        return HybridEnv(dataset, **{name: getattr(self._view, name) for name in shown} | settings)

    def wrap(self, env: gymnasium.Env) -> PolicyWrapper:
        """A stock ALE environment with `frameskip=1`, as this policy sees and plays it."""
        return PolicyWrapper(env, self)

    def make_data(
        self,
        dataset: str | Path,
        split: Literal["all", "train", "validation"] = "train",
        **settings: Any,
    ) -> Transitions:
        """Recordings as the policy sees them. `validation` is what the run did not train on."""
        recordings, shown = Dataset(dataset), {name: getattr(self._view, name) for name in SHOWN}
        own = self._own_split(recordings, settings)
        return Transitions(recordings, split, **shown | own | settings)

    def _own_split(self, dataset: Dataset, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that divide `dataset` as the run did, unless `settings` divide it."""
        self._view.check(dataset)
        seen = self._run.trained_on(dataset)
        if settings.keys() & {"fold", "held_out"} or not seen.any():
            return {}
        if seen.all() and dataset.fingerprint == self._run.config["dataset"]["fingerprint"]:
            # It held out nothing, or a part of its only episode.
            return {name: self._run.settings[name] for name in ("fold", "held_out")}
        return {"held_out": seen.index[~seen].tolist()}

    def _in_chunks(self, network: Callable[[Tensor], Tensor], observations: Any) -> Tensor:
        batch, device = self._checked(observations), next(self.module.parameters()).device
        chunks = (batch[first : first + CHUNK] for first in range(0, len(batch), CHUNK))
        with in_float32(device):
            return torch.cat([network(torch.tensor(chunk, device=device)) for chunk in chunks])

    def _act(
        self, observations: np.ndarray, episodes: Sequence[_Episode], greedy: bool = False
    ) -> list[int]:
        moments = {
            row: Moment.after(e.state, observation, [*e.past_actions], e.random)
            for row, (e, observation) in enumerate(zip(episodes, observations, strict=True))
        }
        if self._view.recurrent or not all(episode.plan for episode in episodes):
            policy = AgentPolicy(self.module, self.player, len(episodes))
            for row, probabilities in enumerate(policy.probabilities(moments)):
                episode, moment = episodes[row], moments[row]
                episode.state = moment.memory.state
                if not episode.plan:
                    choice = int(probabilities.argmax()) if greedy else draw(probabilities, moment)
                    episode.plan.extend(self.module.expand(choice, moment.past_actions))
        actions = [int(episode.plan.popleft()) for episode in episodes]
        for episode, action in zip(episodes, actions, strict=True):
            episode.past_actions.append(action)
        return actions

    def _checked(self, observations: Any, limit: float = math.inf) -> np.ndarray:
        """As [B, history, ...]. Stable-Baselines3 stacks frames on the last axis."""
        given = observations.numpy(force=True) if torch.is_tensor(observations) else observations
        given, shape = np.asarray(given), self._view.shape
        array = np.moveaxis(given, -1, -3) if given.shape[-3:] == (*shape[1:], shape[0]) else given
        array = array[None] if array.ndim == len(shape) else array
        if array.shape[1:] != shape or array.dtype != np.uint8 or len(array) > limit:
            raise LfdError(
                f"the observation is {given.dtype} {list(given.shape)}; this policy takes "
                f"uint8 {list(shape)}, not scaled, as its make_env() and wrap() give them"
            )
        return np.ascontiguousarray(array)


def first_encoder(agent: Agent) -> Encoder:
    for part in agent.modules():
        if isinstance(part, Encoder):
            return part
    raise LfdError(f"{type(agent).__name__} has no features; make its encoder with make_encoder")


class Adjusted(Agent):
    """A player whose probabilities pass through `adjust`. One pass of the encoder serves both."""

    def __init__(self, agent: Agent, player: str, adjust: Adjust) -> None:
        super().__init__(agent.config, agent.stats)
        self.agent, self.player, self.adjust = agent, player, adjust
        self.encoder = first_encoder(agent)

    def needs(self, progress: float) -> Needs:
        return self.agent.needs(progress)

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        return self.agent.values(observations, past_actions)

    def players(self) -> Mapping[str, Player]:
        return {f"{self.player}-adjusted": self._play}

    def _play(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        agent = copy(self.agent)
        agent.config = self.config  # an evaluation may have changed the play settings
        outputs: list[Tensor] = []
        with self.encoder.register_forward_hook(lambda _, __, features: outputs.append(features)):
            probabilities = agent.players()[self.player](observations, past_actions)
        adjusted = self.adjust(outputs[0] if outputs else self.encoder(observations), probabilities)
        if not torch.is_tensor(adjusted) or adjusted.shape != probabilities.shape:
            raise LfdError(
                f"adjust must return probabilities, as a tensor {list(probabilities.shape)}"
            )
        return adjusted
