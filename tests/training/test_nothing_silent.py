import re
import shutil

import numpy as np
import pytest
import torch

import lfd
from lfd.agents import SUMMARIES
from lfd.agents.bc import Cloning
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.helpers import contents, dataset, episode
from tests.training.test_splits_and_init import TINY
from tests.training.test_train import QUICK, weights

RULES = {"episodes": 1, "max_frames": 8, "workers": 1}


class Interrupt(lfd.Callback):
    def on_step(self, trainer):
        trainer.interrupted = trainer.step == 2


def diverge(self, *_):
    self.head.bias.data.fill_(torch.nan)


def test_an_evaluation_of_earlier_weights_is_not_the_runs_score(scripted, tmp_path, caplog):
    class Evaluate(lfd.Callback):
        def on_step(self, trainer):
            if trainer.step == 3:
                lfd.evaluate(tmp_path, **RULES)
                assert len(Run(tmp_path).evaluations()) == 1

    with pytest.raises(KeyboardInterrupt):
        lfd.train("bc", scripted, out=tmp_path, steps=4, callbacks=[Interrupt()], **QUICK)
    lfd.train("bc", scripted, out=tmp_path, resume=True, callbacks=[Evaluate()])
    assert "training is unfinished" in caplog.text
    assert Run(tmp_path).evaluations() == []
    assert "of earlier weights" in caplog.text
    lfd.evaluate(tmp_path, **RULES)
    assert len(Run(tmp_path).evaluations()) == 1


def test_only_a_finished_run_replaces_another(run, scripted, cli, monkeypatch):
    lfd.evaluate(run, **RULES)
    before, settings = contents(run), {"steps": 3, "seed": 1, **QUICK}
    with monkeypatch.context() as patch:
        patch.setattr(Cloning, "after_update", diverge)
        words = ["train", "bc", scripted, "--out", run, "--overwrite", *TINY]
        assert "the earlier run is kept" in cli.fails(*words)
    assert contents(run) == before

    with pytest.raises(KeyboardInterrupt):
        lfd.train("bc", scripted, out=run, overwrite=True, callbacks=[Interrupt()], **settings)
    assert before.items() <= contents(run).items()
    lfd.train("bc", scripted, out=run, resume=True, **QUICK)
    lfd.train("bc", scripted, out=run.with_name("new"), **settings)
    assert weights(run) == weights(run.with_name("new"))
    assert contents(run).keys() == contents(run.with_name("new")).keys()


def test_untrained_weights_are_no_run(scripted, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(Cloning, "after_update", diverge)
    assert "NaN" in cli.fails("train", "bc", scripted, "--out", tmp_path, *TINY)
    for command in ("evaluate", "verify"):
        assert "no trained weights" in cli.fails(command, tmp_path)
    monkeypatch.undo()
    cli("train", "bc", scripted, "--out", tmp_path, "--learning-rate", 1e-5, *TINY)


@pytest.mark.parametrize(
    ("agent", "unused", "used"),
    [
        (
            "bc",
            "--weigh-by score --priority-alpha 1 --evaluation-episodes 2 --discount 0.5 "
            "--keep best --top-percent 99 --include-agent-steps",
            "--sampler uniform --fold none --label next:8 --temperature 0.5 --epsilon 0.1 "
            "--stall-steps 4",
        ),
        ("lfd-dqn", "--n-decrease 2 --frozen-clone", "--n-step 3"),
        ("c51", "--label next:8 --temperature 0.5 --fold 2/4", "--discount 0.5 --held-out 0"),
    ],
)
def test_settings_without_effect_are_named(agent, unused, used, scripted, tmp_path, cli):
    cli("train", agent, scripted, "--out", tmp_path, *TINY, *unused.split(), *used.split())
    named = [line.partition(" no effect")[0] for line in cli.stderr.splitlines()]
    flags = {word.strip(",") for line in named for word in line.split() if word.startswith("--")}
    assert flags == {word for word in unused.split() if word.startswith("--")}


def test_a_missing_or_edited_weight_table_is_noticed(scripted, tmp_path, cli):
    table = tmp_path / "weights.csv"
    words = ["train", "bc", scripted, "--out", tmp_path / "run", "--weigh-by", table, *TINY]
    cli(*words[:4], tmp_path / "uniform", *words[5:], "--sampler", "uniform")
    assert "needs --sampler weighted" in cli.stderr
    words += ["--resume"]
    assert "weights.csv" in cli.fails(*words)
    for last, noticed in [(1, False), (1.0, False), (9, True)]:
        table.write_text(f"episode,weight\n0,1\n1,1\n2,1\n3,{last}")
        cli(*words)
        assert ("have changed" in cli.stderr) == noticed


def test_a_budget_too_short_to_learn_in_is_refused(scripted, tmp_path):
    with pytest.raises(lfd.LfdError, match="only 1 step"):
        lfd.train("bc", scripted, out=tmp_path, minutes=1e-4, **QUICK)
    assert not lfd.info(tmp_path)["finished"]
    assert lfd.train("bc", scripted, out=tmp_path, resume=True, steps=3)["steps"] == 3
    assert lfd.info(tmp_path)["finished"]


def test_a_game_without_lives_has_no_use_for_their_settings(tmp_path, caplog):
    data = dataset(tmp_path / "data", episode([1] * 9, lives=np.zeros(9)))
    lfd.train("cql", data, out=tmp_path / "run", steps=1, life_cost=1, life_terminal=True, **QUICK)
    assert caplog.text.count("show no lost life") == 2


def test_score_checks_count_once_a_callback_stops_on_them(scripted, tmp_path):
    class Stop(lfd.Callback):
        def on_metrics(self, trainer, row):
            if row["split"] == "play":
                trainer.stop()

    settings = QUICK | {"steps": 8, "evaluations": 2, "evaluation_frames": 40}
    assert lfd.train("bc", scripted, out=tmp_path / "a", **settings)["online_frames"] == 0
    result = lfd.train("bc", scripted, out=tmp_path / "b", callbacks=[Stop()], **settings)
    assert result["online_frames_by_use"]["score_checks"] == result["online_frames"] > 8 * 10


def test_the_help_is_short_and_shows_the_defaults_that_train(cli, capsys):
    def flags(*words):
        with pytest.raises(SystemExit):
            cli(*words)
        text = capsys.readouterr().out
        return text, set(re.findall(r"^\W+ (--[a-z-]+)", text, re.MULTILINE))

    (text, main), (_, every) = (flags("train", "cql", word) for word in ("--help", "--help-all"))
    assert "--alpha" in main < every
    assert len(main) <= 21 < 50 < len(every)
    assert "default: 0.03" in " ".join(text.replace("│", "").split())
    assert len(flags("evaluate", "--help")[1]) <= 21


def test_a_kill_while_a_run_moves_in_loses_nothing(run, scripted, tmp_path):
    before = contents(run)
    moving = tmp_path / "out/.partial/finished"
    shutil.copytree(run, moving)
    (moving.parent / "lfd-run").touch()
    (moving / "model.safetensors").rename(tmp_path / "out/model.safetensors")
    with pytest.raises(lfd.LfdError, match="holds a run"):
        lfd.train("bc", scripted, out=tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_the_help_says_what_each_agent_is(cli, capsys):
    for words, opening in [((), SUMMARIES["cql"]), (("bc",), "lfd train bc data/game")]:
        with pytest.raises(SystemExit):
            cli("train", *words, "--help")
        assert opening in capsys.readouterr().out


@pytest.mark.parametrize(("rewards", "kept"), [([-1, -1], 1), ([1, 1], 2)])
def test_standing_still_is_not_chosen_where_points_can_be_lost(
    rewards, kept, tmp_path, monkeypatch
):
    lost = {"score": -20.0, "frames": 900, "truncated": False}
    checks = iter([[lost], [{"score": 0.0, "frames": 4500, "truncated": True}]])
    monkeypatch.setattr("lfd.training.callbacks.checkpoints.play_all", lambda *_: next(checks))
    data = dataset(tmp_path / "data", episode(rewards * 4))
    settings = QUICK | {"steps": 2, "evaluations": 2, "keep": "score"}
    assert lfd.train("bc", data, out=tmp_path / "run", **settings)["kept_step"] == kept


def test_a_student_inherits_what_its_teacher_was_trained_on(run, scripted, tmp_path):
    lfd.collect(run, out=tmp_path / "played", episodes=2, max_frames=40, workers=1)
    lfd.train("bc", tmp_path / "played", out=tmp_path / "student", steps=1, **QUICK)
    seen = Run(tmp_path / "student").trained_on(Dataset(scripted))
    assert seen.tolist() == [False, True, True, True]
