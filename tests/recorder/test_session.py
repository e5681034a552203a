import numpy as np
import pytest

import lfd
from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import Emulator
from lfd.atari.screen import shrink
from lfd.data import Transitions
from lfd.formats import recording
from lfd.recorder.pilot import Pilot
from lfd.recorder.record import Session
from lfd.recorder.take import Take
from lfd.recorder.window import Controls, open_window
from tests.envs.runs import seeing


def hold(session, *names, ticks=1):
    for tick in range(ticks):
        session.tick(Controls(frozenset(names), frozenset(() if tick else names)))


@pytest.mark.parametrize("game", ["qbert", "berzerk", "name_this_game"])
def test_rewinds_leave_the_game_as_if_played_straight(game, tmp_path):
    take, random = Take(game, tmp_path), np.random.default_rng(0)
    for frames, back in [(50, 500), (200, 150), (250, 70), (100, 0)]:
        for action in random.integers(18, size=frames // 10).repeat(10).tolist():
            take.play(action, "human")
        take.rewind(back)
    take.close()

    (episode,) = recording.read(take.path, "take", game)
    assert (len(episode.actions), episode.rewinds) == (1 + 200 - 150 + 250 - 70 + 100, 3)
    straight = Emulator(game)
    *earlier, last = episode.actions.tolist()
    score, before = sum(map(straight.act, earlier)), straight.rgb()
    assert take.score == score + straight.act(last)
    assert take.emulator.ram() == straight.ram()
    assert np.array_equal(take.screen(), np.maximum(before, straight.rgb()))


def test_pausing_rewinding_a_lost_game_and_the_next_game(tmp_path):
    (tmp_path / "breakout-0001.lfd").write_text("an earlier game")
    session = Session("breakout", tmp_path)
    hold(session, ticks=3)
    hold(session, "left", "right", "up", "fire", ticks=2)
    hold(session, "pause", ticks=9)
    assert session.take.steps == [(ACTION_NAMES.index("UPFIRE"), "human", 0)] * 2
    hold(session, "fire", ticks=2000)
    assert session.title().endswith("game over")
    lost_at = len(session.take.steps)
    hold(session, "rewind", ticks=5)
    hold(session, ticks=3)
    assert (len(session.take.steps), session.title()[-6:]) == (lost_at - 15, "paused")
    hold(session, "fire", ticks=20)
    hold(session, "go")
    hold(session, "go")
    session.close()
    assert [(e["path"][-8:], e["frames"], e["rewinds"]) for e in session.finished] == [
        ("0002.lfd", lost_at, 1),
        ("0003.lfd", 1, 0),
    ]
    assert (tmp_path / "breakout-0001.lfd").read_text() == "an earlier game"


@pytest.mark.parametrize(
    ("observation", "settings"),
    [
        *((kind, {}) for kind in ("sprites", "grey", "color", "ram")),
        ("sprites", {"history": 2, "frame_skip": 3}),
    ],
)
def test_the_agent_sees_what_training_shows_and_only_the_person_is_cloned(
    observation, settings, once, scripted, tmp_path, monkeypatch
):
    run = seeing(once, scripted, observation, **settings)
    monkeypatch.setattr("lfd.agents.bc.Cloning.needs", lambda *_: lfd.Needs(past_actions=3))
    pilot = Pilot(run, "breakout", None, None)
    session, seen = Session("breakout", tmp_path / "dump", pilot), {}
    for name, ticks in [("go", 6), ("fire", 30), ("left", 60), ("rewind", 7), ("go", 20)]:
        hold(session, name, ticks=ticks)
        if name != "left":  # which is then rewound
            seen[len(session.take.steps)] = pilot.moment(session.take)
    hold(session, "right")
    assert session.picture().shape == (464, 720, 3)
    session.close()

    lfd.preprocess(tmp_path / "dump", out=tmp_path / "data", workers=1)
    assert Transitions(tmp_path / "data", "all").column("step").tolist() == [*range(6, 75), 95]
    batch = (
        lfd.load(run)
        .make_data(tmp_path / "data", "all", include_agent_steps=True)
        .gather([*seen], lfd.Needs(past_actions=3))
    )
    assert np.array_equal(batch.observations, [moment.observation for moment in seen.values()])
    assert batch.past_actions.tolist() == [moment.past_actions for moment in seen.values()]


def test_a_gamepads_events_and_a_tap_shorter_than_a_frame(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with open_window() as window:
        pygame = window.pygame

        def post(kind, **fields):
            pygame.event.post(pygame.event.Event(kind, fields))

        post(pygame.CONTROLLERAXISMOTION, axis=pygame.CONTROLLER_AXIS_LEFTY, value=-30000)
        post(pygame.CONTROLLERAXISMOTION, axis=pygame.CONTROLLER_AXIS_LEFTX, value=900)
        post(pygame.CONTROLLERBUTTONDOWN, button=pygame.CONTROLLER_BUTTON_A)
        post(pygame.CONTROLLERBUTTONUP, button=pygame.CONTROLLER_BUTTON_A)
        assert window.controls() == Controls({"up", "fire"}, {"up", "fire"})
        assert window.controls() == Controls({"up"}, set())


def test_bad_input(run, tmp_path, cli):
    out = ["--out", tmp_path / "dump"]
    assert "plays breakout, not pong" in cli.fails("record", "pong", *out, "--with", run)
    assert "unknown player" in cli.fails(
        "record", "breakout", *out, f"--with={run}", "--player", "q"
    )
    assert "--speed is 0" in cli.fails("record", "breakout", *out, "--speed", 0)
    assert not (tmp_path / "dump").exists()


def test_a_recording_keeps_its_mode(tmp_path):
    take = Take("breakout", tmp_path, mode=8, difficulty=1)
    for action in [1] * 20:
        take.play(action, "human")
    take.close()
    (episode,) = recording.read(take.path, "take", "breakout")
    assert (episode.mode, episode.difficulty) == (8, 1)
    assert np.array_equal([*episode.screens][-1], shrink(take.emulator.grey()))
