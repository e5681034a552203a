import json
import os
import shutil
import signal
from types import SimpleNamespace

import pandas as pd
import pytest

import lfd
from lfd.results.sweep import _attempt, read_sweep
from lfd.runs.run import Run
from tests.helpers import contents

TRAIN = '[train]\nsteps = 3\nencoder = "tiny"\ntensorboard = false\n'
EVALUATE = "[evaluate]\nepisodes = 1\nmax-frames = 200\n"


@pytest.fixture
def write(scripted, tmp_path):
    """`write(text)` gives a sweep's file, which has the scripted dataset beside it."""
    (tmp_path / "games").symlink_to(scripted)

    def write(text, top='agents = ["bc"]\ndatasets = ["games"]\n'):
        (tmp_path / "sweep.toml").write_text(top + text)
        return tmp_path / "sweep.toml"

    return write


def scores(run):
    return {saved["player"]: saved["episodes"] for saved in Run(run).evaluations()}


def test_later_tables_override_earlier_ones(write, tmp_path):
    (tmp_path / "recipe.toml").write_text("batch-size = 8\nhistory = 2\nepsilon = 0.5")
    file = write(
        'seeds = [3, 4]\n[train]\nconfig = "recipe.toml"\nhistory = 3\nminutes = 2\n'
        "[train.bc]\nepsilon = 0.25\nsteps = 7\n"
        '[grid]\nlearning-rate = [0.1, 0.01]\n[grid.bc]\nfold = ["1/2"]\n'
    )
    cells = read_sweep(file, tmp_path)
    assert [cell.folder.relative_to(tmp_path).as_posix() for cell in cells] == [
        f"games/bc,fold=1_2,learning_rate={rate}/seed-{seed}"
        for seed in (3, 4)
        for rate in (0.1, 0.01)
    ]
    wanted = {"batch_size": 8, "history": 3, "epsilon": 0.25, "steps": 7, "minutes": None}
    wanted |= {"learning_rate": 0.01, "fold": "1/2", "seed": 4}
    assert wanted.items() <= cells[-1].settings.items()


def test_every_path_starts_from_the_sweeps_file(write, run, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    for folder in (tmp_path, elsewhere):
        (folder / "w.csv").write_text("episode,weight\n0,1\n")
    (tmp_path / "recipe.toml").write_text('init = "run"\nweigh-by = ["w.csv"]')
    for text, weights in {
        '[train]\nweigh_by = ["score", "w.csv:weight"]': ("score", f"{tmp_path / 'w.csv'}:weight"),
        '[grid]\nweigh_by = [["w.csv"]]': (str(tmp_path / "w.csv"),),
        '[train]\nconfig = "recipe.toml"': (str(tmp_path / "w.csv"),),
    }.items():
        (cell,) = read_sweep(write(text), tmp_path / "out")
        assert tuple(cell.settings["weigh_by"]) == weights
    assert cell.settings["init"] == str(run.resolve())
    (tmp_path / "w.csv").unlink()
    with pytest.raises(lfd.LfdError, match="is no file"):
        read_sweep(write(text), tmp_path / "out")


def test_auto_gets_only_what_it_takes(write, tmp_path):
    top = 'agents = ["auto", "bc"]\ndatasets = ["games"]\n'
    file = write("[train]\nminutes = 1\n[train.bc]\nburn_in = 2\n", top)
    cell = read_sweep(file, tmp_path)[0]
    assert cell.settings["minutes"] == 1 and cell.asked == {"minutes", "seed"}
    with pytest.raises(lfd.LfdError, match=r"auto: .*burn.in"):
        read_sweep(write("[train]\nburn_in = 2\n", top), tmp_path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("seed = [1]", "did you mean seeds"),
        ("seeds = 3", "give a list"),
        ("seeds = [1, 1]", "two runs would share"),
        ("seeds = [-1]", "--seed is -1"),
        ("folds = 1", "give a number from 2"),
        ("folds = 5", "too few recordings for 5 folds"),
        ('folds = 2\n[train]\nfold = "1/3"', "leave out fold"),
        ("train = 3", "write it as a table"),
        ("[train]\nstep = 3", "did you mean steps"),
        ("[train]\nseed = 3", "seeds = [0, 1, 2]"),
        ('[train]\nconfig = "gone.toml"', "gone.toml: cannot be read"),
        ('[train]\ndevice = "cuda:99"', "is not available"),
        ("[train.cb]\nsteps = 3", "[train.cb] names none of the agents"),
        ("[grid]\nhistory = 3", "give a list"),
        ('[grid]\nencoder = ["tiny", "natur"]', "--encoder is 'natur'"),
        ("[[evaluate]]\n[[evaluate]]\nepisode = 3", "did you mean episodes"),
        ('[evaluate]\nplayer = "gredy"', "did you mean greedy"),
        ('[evaluate]\nstarts = "human"\nprefix_frames = [9000, 9000]', "lower --prefix-frames"),
        ("[train", "should be TOML"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(write, cli, tmp_path, text, complaint):
    assert complaint in cli.fails("sweep", write(text), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_wrong_agents_and_datasets_are_refused(write, cli):
    assert "did you mean bc" in cli.fails("sweep", write("", 'agents = ["bcc"]'))
    assert "datasets is missing" in cli.fails("sweep", write("", 'agents = ["bc"]'))
    assert "no such dataset" in cli.fails("sweep", write('agents = ["bc"]\ndatasets = ["x"]', ""))


def test_cells_equal_plain_runs_and_are_never_done_twice(write, cli, scripted, tmp_path):
    plain, out = tmp_path / "plain", tmp_path / "out"
    lfd.train("bc", scripted, out=plain, steps=3, encoder="tiny", tensorboard=False, seed=1)
    lfd.evaluate(plain, player="all", episodes=1, max_frames=200, workers=1)
    text = f"seeds = [0, 1]\n{TRAIN}threads = 1\n{EVALUATE}"

    def sweep(text):
        result = json.loads(cli("sweep", write(text), "--out", out, "--workers", 1, "--json"))
        return [(run["trained"], run["evaluations_played"]) for run in result["runs"]]

    # The second cell takes the three reference players from the first.
    assert sweep(text + 'player = "all"') == [(True, 5), (True, 2)]
    cell = out / "games/bc/seed-1"
    assert (cell / "model.safetensors").read_bytes() == (plain / "model.safetensors").read_bytes()
    assert scores(cell) == scores(plain)

    before = contents(out)
    assert sweep(text) == [(False, 0), (False, 0)]
    assert contents(out) == before
    shutil.rmtree(cell / "evaluations")
    assert sweep(text) == [(False, 0), (False, 1)]

    with pytest.raises(lfd.LfdError, match="2 of 2 runs failed"):  # they hold another encoder
        lfd.sweep(write(text.replace('encoder = "tiny"', "")), out=out, workers=1)
    assert (cell / "model.safetensors").read_bytes() == (plain / "model.safetensors").read_bytes()


def test_a_takeover_is_played_in_whole_rounds_and_only_once(write, tmp_path):
    rules = '[evaluate]\nstarts = "human"\ntakeover = 2\nepisodes = 1\nmax_frames = 8\n'
    file, out = write(TRAIN + rules), tmp_path / "out"
    lfd.sweep(file, out=out, workers=1)
    saved = Run(out / "games/bc/seed-0").evaluations()
    curves = {
        one["player"]: [point["human_fraction"] for point in one["takeover"]] for one in saved
    }
    assert curves == {player: [0, 0.5] for player in ("beta", "random", "noop", "tape")}
    assert lfd.sweep(file, out=out, workers=1)["runs"][0]["evaluations_played"] == 0


def test_folds_pool_into_one_seed_with_every_recording(write, tmp_path):
    rules = '[evaluate]\nstarts = "human"\ntakeover = 2\nepisodes = 1\nmax_frames = 150\n'
    out = tmp_path / "out"
    cells = lfd.sweep(write(f"folds = 3\nseeds = [0, 1]\n{TRAIN}{rules}"), out=out, workers=1)
    played = pd.DataFrame([game for cell in cells["runs"] for game in scores(cell["path"])["beta"]])
    assert played["demonstration"].value_counts().to_dict() == dict.fromkeys(range(4), 2 * 2)

    result = lfd.compare(out, against=f"{cells['runs'][0]['path']}:noop")
    (row,) = (row["games"]["breakout"] for row in result["rows"] if not row["reference"])
    assert (row["seeds"], len(row["runs"]), row["mean"]) == (2, 6, played["score"].mean())
    curve = played.groupby("human_fraction")[["score", "human_further_score"]].mean()
    assert [[x["mean"], x["human_further_score"]] for x in row["takeover"]] == curve.values.tolist()
    assert "from 50%" in result["text"] and "differ" not in " ".join(result["notes"])


@pytest.mark.usefixtures("run")
def test_reference_players_are_not_shared_across_frame_skips(write, tmp_path):
    file = write(f"{TRAIN}[grid]\nframe_skip = [2, 4]\n{EVALUATE}")
    result = lfd.sweep(file, out=tmp_path / "out", workers=1)
    assert [run["evaluations_played"] for run in result["runs"]] == [4, 4]


def test_a_dataset_is_replayed_before_its_runs_begin(write, scripted, tmp_path, monkeypatch):
    def attempt(workers, cell):
        return {"found": len([*cell.dataset.glob("cache/ram*")])}, []

    shutil.copytree(scripted, tmp_path / "new", ignore=shutil.ignore_patterns("cache"))
    monkeypatch.setattr("lfd.results.sweep._attempt", attempt)
    file = write(
        'seeds = [0, 1]\ntrain.observation = "ram"', 'agents = ["bc"]\ndatasets = ["new"]\n'
    )
    assert lfd.sweep(file, out=tmp_path / "out", workers=1)["runs"] == [{"found": 1}] * 2


def test_a_cell_that_raises_or_dies_spoils_no_other(write, tmp_path, monkeypatch, caplog):
    def attempt(workers, cell):
        if cell.settings["seed"] == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        seed = cell.settings["seed"]
        touch = lambda _: (tmp_path / f"{1 / (seed - 1)}").touch()  # noqa: E731
        return _attempt(None, SimpleNamespace(run=touch))

    monkeypatch.setattr("lfd.results.sweep._attempt", attempt)
    with pytest.raises(
        lfd.LfdError, match=r"2 of 4 runs failed \(games/bc/seed-0, games/bc/seed-1"
    ):
        lfd.sweep(write("seeds = [0, 1, 2, 3]"), out=tmp_path / "out", workers=2)
    assert (tmp_path / "1.0").exists() and (tmp_path / "0.5").exists()
    assert "seed-0 failed: a worker process was killed" in caplog.text
    assert "seed-1 failed: ZeroDivisionError" in caplog.text
