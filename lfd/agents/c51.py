"""Categorical DQN (Bellemare et al. 2017)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from torch import Tensor, nn

from lfd.agents.base import LossOutput, Value, summed
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats
from lfd.common.settings import Range, check_value
from lfd.losses.distribution import categorical, even_atoms, mean, project
from lfd.losses.value import take
from lfd.nets.heads import network
from lfd.nets.targets import Target


@dataclass(frozen=True)
class C51Config(BootstrappingConfig):
    """Q-learning of each action's whole distribution of returns."""

    atoms: Annotated[int, Range(2, 1024)] = 51
    """How many evenly spaced returns a distribution lies on."""
    lowest_atom: Annotated[float, Range(-1e9, 1e9)] = -10.0
    """Lower returns count as this one."""
    highest_atom: float = 10.0
    """Higher returns count as this one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_value("highest_atom", self.highest_atom, self.lowest_atom + 1e-3, 2e9)


class C51(Bootstrapping):
    Config = C51Config
    config: C51Config
    paper: ClassVar = {"n_step": 1, "learning_rate": 6.25e-05}
    atoms: Tensor

    def __init__(self, config: C51Config, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.online = network(self.make_encoder(), stats.num_actions * config.atoms)
        self.online.extend([nn.Unflatten(1, (stats.num_actions, config.atoms)), nn.LogSoftmax(-1)])
        self.target = Target(self.online)
        atoms = even_atoms(config.lowest_atom, config.highest_atom, config.atoms)
        self.register_buffer("atoms", atoms, persistent=False)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        log_chances, (ahead,) = self.online(batch.observations), batch.ahead
        later = self._of_best_action(self.target(ahead.observations))
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * self.atoms
        targets = project(points, later, self.atoms)
        losses = {"td": categorical(take(log_chances, batch.actions), targets)}
        q = mean(log_chances.detach().exp(), self.atoms)
        return summed(losses, scores=q, metrics={"q": take(q, batch.actions)})

    def _of_best_action(self, log_chances: Tensor) -> Tensor:
        chances = log_chances.exp()
        return take(chances, mean(chances, self.atoms).argmax(-1))

    def q(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return mean(self.online(observations).exp(), self.atoms)

    def players(self) -> Mapping[str, Player]:
        return {"greedy": self.greedy(self.q)}

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        chances = self._of_best_action(self.online(observations))
        return {"q": Value(mean(chances, self.atoms), "discounted", self.atoms, chances)}

    def _ignored(self) -> Iterator[tuple[str, str]]:
        yield "label label_window success_weight", "this agent clones nothing"
