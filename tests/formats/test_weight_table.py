import gzip

import numpy as np
import pandas as pd
import pytest

from lfd.common.errors import LfdError
from lfd.formats.columns import WeightTable
from lfd.formats.text import to_number


def weights(file, column="weight"):
    """Of the samples of episodes 1 and 2, in a dataset whose episode 0 is held out."""
    table = WeightTable(file, column, np.array([1, 2, 1]))
    return table.weights(np.array([1, 1, 2]), np.array([0, 1, 0])).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "Episode,Weight\n0,9\n1,0.5\n2,1.125",
        "my weights\n\nEPISODE ID;Weights\n2;1,125\n;\n1;0,5",
        "```\nepisode,weight\n0,1\xa0500\n1,０．５\n2,1.125\n```",
        "ep;weight\n1;0.5\n2;1.125",
        "# episode weight\n1.0e+00 5.0e-01\n2.0e+00  1.125e+00",
        ",episode,step,weight\n0,1,0,.5\n1,1,1,.5\n2,2,0,1.125",
    ],
)
def test_as_people_save_it(text, tmp_path, caplog):
    (tmp_path / "w.csv").write_text(text, "utf-16")
    (tmp_path / "w.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert weights(tmp_path / "w.csv") == weights(tmp_path / "w.csv.gz") == [0.5, 0.5, 1.125]
    assert not caplog.messages


@pytest.mark.parametrize("column", ["My Skill", "权重"])
def test_any_column_of_any_kind_of_file(column, tmp_path):
    table = pd.DataFrame({"episode": [2, 1], column: [3, 0.1]})
    table.to_parquet(tmp_path / "w.parquet")
    np.savez(tmp_path / "w.npz", **table)
    assert weights(tmp_path / "w.parquet", column) == [0.1, 0.1, 3]
    assert weights(tmp_path / "w.npz", column) == [0.1, 0.1, 3]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("episode,weight\n1,9\n2,5\n3,6", "episodes run from 1 to 3"),
        ("episode,step,weight\n1,1,5\n1,2,5\n2,1,6", "steps are numbered from 1"),
        ("episode,weight\n1,5\n2,6\n7,1", "line 4: matches nothing"),
        ("episode,steps,weight\n1,2,5\n2,1,6", "not used: steps"),
        ("episode,timestep,weight\n1,2,5\n2,1,6", "not used: timestep"),
        ("episode,weight (%),weight\n1,45,5\n2,55,6", "not used: weight (%)"),
        ("episode,weight\n1,9\n2,5\n3,6\n,20", "line 5: matches nothing"),
        ("episode,weight,who\n1,5,me\n2,6,me", "not used: who"),
    ],
)
def test_what_is_off_is_named(text, warning, tmp_path, caplog):
    (tmp_path / "w.csv").write_text(text)
    assert weights(tmp_path / "w.csv") == [5, 5, 6]
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("game,weight\n1,1", "has no episode column"),
        ("episode,skill\n1,1", "has no weight column, only"),
        ("episode,weight\n1,1", "has no row for episode 2"),
        ("episode,weight\n1,1\n1,2\n2,1", "line 2: episode 1 comes again"),
        ("episode,weight\n1,1\n2,-1", "line 3: weight is -1"),
        ("episode,weight\n1,\n2,1", "line 2: weight is missing"),
        ("episode,weight\n1.5,1", "line 2: episode is 1.5"),
        ("episode;weight\n1;1.000\n2;0,5", "ambiguous"),
        ("episode;weight\n1;1,000\n2;1", "ambiguous"),
        ("episode,weight,weight\n1,1,2", "two columns mean weight"),
    ],
)
def test_what_is_wrong_is_refused(text, cause, tmp_path):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(LfdError, match=cause):
        weights(tmp_path / "w.csv")


@pytest.mark.parametrize(
    ("cell", "number"), [("1,200.5", 1200.5), ("1.200,500", 1200.5), ("-2,001,200.25", -2001200.25)]
)
def test_a_number_with_both_marks_is_not_ambiguous(cell, number):
    assert to_number(cell) == to_number(cell, point_may_group=True) == number


@pytest.mark.parametrize("cell", ["1,20.5", "1,200.500,5", "0,200.5"])
def test_marks_out_of_place_make_no_number(cell):
    with pytest.raises(ValueError, match="not a number"):
        to_number(cell)
