import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
import torch

import lfd
from lfd.agents.base import Value
from lfd.play.policies import AgentPolicy
from lfd.play.view import Moment
from lfd.results import panel
from lfd.results.video import inspect
from lfd.runs.run import Run
from lfd.sprites.model import STILL, TRACKED, SpriteModel
from tests.envs.runs import seeing
from tests.helpers import contents


def test_a_video_shows_the_handover_and_changes_no_score(run, tmp_path):
    rules = {"starts": "human", "prefix_frames": (60, 60), "max_frames": 241, "episodes": 2}
    filmed = lfd.evaluate(run, video=tmp_path / "videos", workers=2, **rules)
    assert filmed["episodes"] == lfd.evaluate(run, workers=1, **rules)["episodes"]
    assert filmed["videos"] == sorted(map(str, (tmp_path / "videos").iterdir()))
    with av.open(filmed["videos"][1]) as file:
        banners = [frame.to_ndarray(format="rgb24")[4, -8] for frame in file.decode()]
    expected = [panel.DEMONSTRATOR] * 30 + [panel.AGENT] * 121  # a picture for two frames
    assert np.array(banners) == pytest.approx(np.array(expected), abs=12)


def test_videos_are_not_overwritten_unasked(run, tmp_path, cli):
    words = ["evaluate", run, "--episodes", 1, "--max-frames", 4, "--video", tmp_path / "videos"]
    cli(*words)
    before = contents(tmp_path)
    assert "beta-000.mp4: exists; add --overwrite" in cli.fails(*words, "--saliency")
    assert contents(tmp_path) == before
    cli(*words, "--saliency", "--overwrite")
    assert "add --video" in cli.fails("evaluate", run, "--saliency")


class Corner(lfd.Agent):
    """Looks only at a spot low on the left. Of its three choices, two end on action 2."""

    def __init__(self, stats):
        super().__init__(lfd.AgentConfig(), stats)
        self.weight = torch.nn.Parameter(torch.ones(()))

    def players(self):
        def player(observations, past_actions):
            bright = observations[:, -1, 73, 10] / 255
            return torch.stack([1 - bright, bright / 2, bright / 2], dim=1)

        return {"corner": player}

    def expand(self, choice, past_actions):
        return [[0], [2], [0, 2]][choice]

    def values(self, observations, past_actions):
        return {"v": Value(torch.tensor([7.0]))}


def test_saliency_finds_the_spot_that_an_agent_looks_at(run):
    observation = np.zeros((4, 84, 84), np.uint8)
    observation[:, 73, 10] = observation[:, 10, 73] = 204  # 80% of 255
    situation = Moment(observation, [], None)
    insight = inspect(AgentPolicy(Corner(Run(run).stats), "corner"), situation, saliency=True)
    assert insight.probabilities == pytest.approx({0: 0.2, 1: 0, 3: 0.8, 4: 0})
    assert insight.value == 7
    assert insight.saliency[73 // 7, 10 // 7] == 1  # cells are 7 pixels wide
    assert insight.saliency[:6].max() == 0


def sprite(colour, left, top, move=0):
    """4 by 4 pixels, moving right by so many a step."""
    return [TRACKED, colour, left, left + 4, top, top + 4, 255, STILL + 2 * move, STILL, 0]


class Wary(Corner):
    """Gives action 1 a probability of 0.6 if it reads colour 7, and 0.1 if an empty row."""

    def players(self):
        def player(observations, past_actions):
            colours = observations[:, -1, : self.stats.sprite_model.tokens, 1]
            chance = 0.6 * (colours == 7).any(1) + 0.1 * (colours == 0).any(1)
            return torch.stack([1 - chance, chance], dim=1)

        return {"wary": player}


@pytest.mark.parametrize(("tokens", "sway"), [(8, [0, 0, 0.6, 0, 0]), (4, [0, 0, 0.6, 0])])
def test_only_the_sprite_that_an_agent_minds_sways_it(tokens, sway, run):
    observation = np.zeros((1, 64, 10), np.uint8)
    observation[0, :5] = [sprite(colour, 10 * colour, 50) for colour in (1, 2, 7, 3, 4)]
    seen = {"observation": "sprites", "history": 1, "sprite_model": SpriteModel(0, tokens=tokens)}
    policy = AgentPolicy(Wary(replace(Run(run).stats, **seen)), "wary")
    found = inspect(policy, Moment(observation, [], None), saliency=True).sprites
    assert np.array_equal(found.rows, observation[0, : len(sway)])
    assert found.sway == pytest.approx(sway, abs=1e-6)
    assert not inspect(policy, Moment(observation, [], None)).sprites.sway.any()


def test_boxes_lie_on_their_sprites_and_follow_them():
    rows = np.uint8([sprite(1, 20, 20), sprite(2, 60, 100, move=8), sprite(3, 120, 150)])
    black, sprites = np.zeros((210, 160, 3), np.uint8), panel.Sprites(rows, np.array([0, 0, 0.9]))

    def middle(picture, colour):
        y, x = np.nonzero((picture == colour).all(-1))
        return pytest.approx([(x.mean() + 0.5) / 3, (y.mean() + 0.5) / 2], abs=0.6)

    picture = panel.boxed(black, sprites, age=0.5)
    assert middle(picture, panel.AVATAR) == [22, 22]
    assert middle(picture, panel.OUTLINE) == [62 + 8 / 2, 102]
    assert middle(picture[:312], panel.SWAY_COLOURS[-1]) == [122, 152]  # its tag lies below
    assert not panel.boxed(black, sprites, age=2).any()
    rows[0, 2:6] = 80, 80, 105, 105  # what stands in where there is no avatar
    assert not (panel.boxed(black, sprites) == panel.AVATAR).all(-1).any()


def test_a_video_of_sprites_has_a_legend_and_changes_no_score(once, scripted, tmp_path):
    run = shutil.copytree(seeing(once, scripted), tmp_path / "run")
    rules = {"episodes": 1, "max_frames": 40, "workers": 1}
    for lines, saliency in enumerate((False, True), start=1):
        filmed = lfd.evaluate(run, video=tmp_path / str(lines), saliency=saliency, **rules)
        assert filmed["episodes"] == lfd.evaluate(run, **rules)["episodes"]
        with av.open(filmed["videos"][0]) as file:
            assert {frame.height for frame in file.decode()} == {420 + 22 * lines}
