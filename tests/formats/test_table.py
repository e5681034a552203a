import codecs

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lfd
from lfd.atari.actions import ACTION_NAMES
from lfd.atari.screen import shrink
from lfd.formats.checks import NAMED
from lfd.formats.columns import Table
from lfd.formats.play import parse_action
from lfd.store.dataset import Dataset
from tests.formats.made_up import imported, play, png, shade

STEPS = 24


def text(row="{step},{action}", header="step,action", end="\n"):
    rows = [
        row.format(
            step=step, action=action, name=ACTION_NAMES[action], low=ACTION_NAMES[action].lower()
        )
        for step, action in enumerate(play(STEPS)[0])
    ]
    return end.join([header, *rows, ""])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    file = tmp_path_factory.mktemp("table") / "clean.csv"
    file.write_text(text())
    return imported(file)


def test_actions_alone_are_replayed(tmp_path):
    actions, rewards, screens = play(400)
    pd.DataFrame({"action": actions}).to_csv(tmp_path / "play.csv")
    data = imported(tmp_path / "play.csv")
    assert rewards.sum() > 0
    assert data.steps(0)["reward"].tolist() == rewards.tolist()
    assert np.array_equal(data.screens(0), [shrink(screen) for screen in screens])
    assert data.episodes.at[0, "replayable"]
    assert data.steps(0)["actor"].isna().all()  # nothing says that a person played


SAVED = {
    "byte-order mark": lambda: text().encode("utf-8-sig"),
    "UTF-16": lambda: text("{step}\t{action}", "step\taction", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda: codecs.BOM_UTF16_BE + text().encode("utf-16-be"),
    "UTF-16 unmarked": lambda: text().encode("utf-16-le"),
    "old Mac": lambda: text(end="\r").rstrip().encode(),
    "semicolons": lambda: text("{step};{action},0", "step;action").encode(),
    "sep line": lambda: text("{step}:{action}", "sep=:\nstep:action").encode(),
    "quotes and blanks": lambda: text('"{step}" , " {action}" ', '"Step" , "ACTION"').encode(),
    "names": lambda: text("{low}", "Actions").encode(),
    "floats": lambda: text("{step}.0,{action}.0").encode(),
    "empty rows": lambda: text("{step},{name},\n,,", "\nstep,action,", "\n\n").encode(),
    "title": lambda: text(header="Zoë's game, action\n\nstep,action").encode("cp1252"),
}


@pytest.mark.parametrize("way", SAVED)
def test_text_as_people_save_it_gives_one_fingerprint(way, clean, tmp_path):
    (tmp_path / "play.CSV").write_bytes(SAVED[way]())
    assert imported(tmp_path / "play.CSV").fingerprint == clean.fingerprint


def test_other_forms_give_it_too(clean, tmp_path):
    actions, _, screens = play(STEPS)
    minimal = np.searchsorted([0, 1, 3, 4], actions)
    pd.DataFrame({"action": minimal}).to_parquet(tmp_path / "minimal.parquet")
    np.savez_compressed(tmp_path / "pictures.npz", actions=actions, obs=screens[:-1])
    (tmp_path / "skip.tsv").write_text("\n".join(["action", *map(str, actions[::4])]))
    (tmp_path / "names.csv").write_text(text("{step},{name}"))
    for file, options in {
        "minimal.parquet": {"action_set": "minimal"},
        "names.csv": {"action_set": "minimal"},
        "pictures.npz": {},
        "skip.tsv": {"frame_skip": 4},
    }.items():
        assert imported(tmp_path / file, **options).fingerprint == clean.fingerprint, file


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("0,1\n1,1", "no action column"),
        ("action\n", "has no rows"),
        ("action\n1\n18", "line 3: action '18' is neither 0 to 17"),
        ("action\n1.5", "line 2: action '1.5'"),
        ("action\n-1", "line 2: action '-1'"),
        ("action\njump", "line 2: action 'jump'"),
        ("action\n3,0", "line 2: has 2 cells"),
        ("action,Actions\n1,1", "two columns mean action"),
        ('action,note\n1,"open\n1,\n', "quote is never closed"),
        ("action;reward\n1;1.000", "'1.000' is ambiguous"),
        ("action,reward\n1,0\n1,7", "line 3 earns 0, not 7"),
        ("action,reward\n1,0\n,0", "line 3: has no action"),
        ("step,action\n0,1\n2,1", "step 2 follows 0"),
        ("frame,action\n0,1\n4,1", "--frame-skip"),
        ("episode,action\na,1\nb,1\na,1", "line 4: episode a returns"),
        ("episode,action\n1,1\n#REF!,1", "line 3: episodes 1 and #REF! mix"),
        ("action\n↑FIRE", "line 2: action '↑FIRE'"),
        ("action,picture\n1,../other.png", "in or below the table's folder"),
        ("action\n" + "1\n" * 700, "the game ends at frame"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_ambiguous_or_wrong_is_named(content, cause, tmp_path, cli):
    (tmp_path / "breakout.csv").write_text(content, "utf-8")
    assert cause in cli.fails("preprocess", tmp_path / "breakout.csv", "--out", tmp_path / "data")


@pytest.mark.parametrize("place", ["array", "folder", "folder each", "column"])
def test_pictures_from_an_array_or_a_folder(place, tmp_path):
    table = pd.DataFrame(
        {
            "episode": ["b"] * 10 + ["a"] * 2,
            "action": ["left+fire", None, *[2] * 10],
            "reward": range(12),
            "done": [False] * 9 + [True, False, False],
        }
    )
    if place == "array":
        np.save(tmp_path / "play.npy", [shade(n) for n in range(12)])
    for n, episode in enumerate(table["episode"] if place != "array" else []):
        folder = {"folder": "play", "folder each": f"frames/{episode}", "column": "any"}[place]
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / f"shot{n}.png").write_bytes(png(shade(n)))
    if place == "column":
        table["image"] = [f"any\\shot{n}.png" for n in range(12)]
    table.to_csv(tmp_path / "play.csv", index=False)
    data = imported(tmp_path / "play.csv", frame_skip=4)
    assert data.episodes[["score", "terminated"]].values.tolist() == [[45, True], [21, False]]
    assert data.actions(0)[:3].tolist() == [12, -1, 2]
    assert data.screens(0)[:, 0, 0].tolist() == [*range(10), 9]
    assert data.screens(1)[:, 0, 0].tolist() == [10, 11, 11]


def test_end_flags_part_episodes_that_each_have_a_last_picture(tmp_path):
    columns = {"action": [1] * 3, "reward": [1, 2, 4], "truncated": [0, 1, 0]}
    np.savez(tmp_path / "play.npz", observations=[shade(n) for n in range(5)], **columns)
    data = imported(tmp_path / "play.npz", frame_skip=4)
    assert [data.screens(n)[:, 0, 0].tolist() for n in (0, 1)] == [[0, 1, 2], [3, 4]]
    np.savez(tmp_path / "play.npz", observations=[shade(n) for n in range(4)], **columns)
    with pytest.raises(lfd.LfdError, match="3 rows, but 4 pictures"):
        imported(tmp_path / "play.npz")
    np.savez(tmp_path / "play.npz", action=np.array([1, None]))
    with pytest.raises(lfd.LfdError, match="Python objects"):
        imported(tmp_path / "play.npz")


def test_a_folder_of_tables_among_other_files(scripted_dump, tmp_path, cli):
    folder = tmp_path / "breakout"
    folder.mkdir()
    files = {"10.csv": "action\n1", "9.csv": "action\n1\n1", "11.csv": "", "notes.csv": "who\nme"}
    for name, content in files.items():
        (folder / name).write_text(content)
    for _ in range(2):  # the second time, the dataset lies in the dump
        cli("preprocess", folder, "--out", folder / "data", "--overwrite", "--workers", 1)
        assert "notes.csv" in cli.stderr
        assert "skipped 11.csv" in cli.stderr
        assert Dataset(folder / "data").episodes["steps"].tolist() == [2, 1]
    (folder / "weights.h5").write_text("not HDF5")
    (folder / "0.lfd").write_bytes((scripted_dump / "0.lfd").read_bytes())
    assert lfd.preprocess(folder, out=tmp_path / "data")["sources"][0]["format"] == "recording"


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 17), st.integers(-999, 999), st.text(max_size=5)), min_size=1
    ),
    named=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "sep": st.sampled_from(",;\t"),
            "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
            "lineterminator": st.sampled_from(["\n", "\r", "\r\n"]),
            "quoting": st.sampled_from([1, 2]),
            "decimal": st.sampled_from(".,"),
            "index": st.booleans(),
        }
    ),
)
def test_whatever_pandas_writes_comes_back(tmp_path_factory, rows, named, options):
    file, (actions, rewards, notes) = (
        tmp_path_factory.getbasetemp() / "t.csv",
        zip(*rows, strict=True),
    )
    written = [ACTION_NAMES[action] for action in actions] if named else actions
    columns = {"note": notes, "action": written, "reward": np.array(rewards) / 4}
    pd.DataFrame(columns).to_csv(file, escapechar=None, **options)
    table = Table([file], "t.csv").read()
    assert (table.parsed("action", parse_action) - named * NAMED).tolist() == list(actions)
    assert (table.parsed("reward") * 4).tolist() == list(rewards)


def test_a_missing_picture_or_action_does_not_shift_the_rest(tmp_path):
    (tmp_path / "play.csv").write_text("action\n" + "3\n" * 5)
    (tmp_path / "play").mkdir()
    for number in (0, 1, 3, 4, 5):
        (tmp_path / f"play/{number}.png").write_bytes(png(shade(number)))
    with pytest.raises(lfd.LfdError, match=r"3\.png follows 1\.png"):
        imported(tmp_path / "play.csv")
    (tmp_path / "play/2.png").write_bytes(png(shade(2)))
    pd.DataFrame({"action": [3, None, 3, 3, 3, 3]}).to_csv(tmp_path / "play.csv", index=False)
    with pytest.raises(lfd.LfdError, match="may be a lost action"):
        imported(tmp_path / "play.csv")


def test_a_replay_must_have_the_tables_lives(tmp_path):
    (tmp_path / "play.csv").write_text("action,lives\n0,5\n0,5\n0,4\n")
    with pytest.raises(lfd.LfdError, match="lives differ at step 2"):
        imported(tmp_path / "play.csv")


def test_opaque_rgba_is_colour_and_pooling_can_be_declared(tmp_path):
    pictures = np.full((2, 4, 84, 84), 255, np.uint8)
    pictures[:, :3] = 70
    np.savez(tmp_path / "play.npz", actions=[0, 0], observations=pictures)
    data = imported(tmp_path / "play.npz", frame_skip=4, pooling="max-raw")
    assert (data.screens(0).max(), data.episodes.at[0, "pooling"]) == (70, "max-raw")


def test_files_that_name_no_game_or_lost_their_header_are_not_passed_over(tmp_path, cli):
    (dump := tmp_path / "dump").mkdir()
    (dump / "breakout.csv").write_text(text())
    (dump / "play1.csv").write_text(text())
    cli("preprocess", dump, "--out", tmp_path / "one")
    assert "skipped play1.csv: no game is named" in cli.stderr
    (dump / "play2.csv").write_text("0,1\n1,1\n")
    words = ["preprocess", dump, "--out", tmp_path / "two", "--game", "breakout", "--strict"]
    assert "play2.csv: has no action column" in cli.fails(*words)
