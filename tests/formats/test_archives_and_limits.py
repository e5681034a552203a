import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import lfd
from lfd.formats.arrays import NpyStream
from lfd.formats.base import LIMITS
from lfd.formats.frames import decode, pack
from tests.formats.made_up import png, shade, write_tar
from tests.helpers import flip_byte


@pytest.mark.parametrize("kind", ["zip", "gztar", "bztar"])
def test_an_archive_gives_what_its_folder_gives(kind, tmp_path):
    (tmp_path / "pong").mkdir()
    (tmp_path / "pong/1.csv").write_text("action\n3\n4")
    (tmp_path / "pong/._1.csv").write_bytes(b"\0\5\26\7")
    archive = shutil.make_archive(tmp_path / "play", kind, tmp_path, "pong")
    expected = lfd.preprocess(tmp_path / "pong", out=tmp_path / "plain")
    found = lfd.preprocess(archive, out=tmp_path / "data")
    assert (found["fingerprint"], found["skipped"]) == (expected["fingerprint"], [])
    assert not list((tmp_path / "data").glob(".*"))


@pytest.mark.parametrize("member", ["../../../../x.csv", "{}/x.csv", "a\\..\\..\\x.csv", "C:x.csv"])
@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_no_member_is_written_outside(member, kind, tmp_path, cli):
    archive, member = tmp_path / f"pong.{kind}", member.format(tmp_path)
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr(zipfile.ZipInfo(member), "action\n1")
    else:
        write_tar(archive, {member: b"action\n1"})
    assert "points outside" in cli.fails("preprocess", archive, "--out", tmp_path / "data")
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize("member", ["a/" * 2000 + "1.csv", "é\0.csv"], ids=["deep", "null"])
def test_a_name_that_no_folder_can_hold_is_refused(member, tmp_path, cli):
    archive = write_tar(tmp_path / "pong.tgz", {member: b"action\n1"})
    assert "no usable name" in cli.fails("preprocess", archive, "--out", tmp_path / "data")


def test_links_in_an_archive_are_not_followed(tmp_path, cli):
    (tmp_path / "private.csv").write_text("action\n1")
    with tarfile.open(tmp_path / "pong.tar", "w") as archive:
        link = tarfile.TarInfo("1.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private.csv")
        archive.addfile(link)
    assert "no known" in cli.fails("preprocess", tmp_path / "pong.tar", "--out", tmp_path / "data")


@pytest.mark.parametrize("harm", [flip_byte, lambda p: p.write_bytes(p.read_bytes()[:-5])])
def test_a_damaged_archive_is_refused_whole(harm, tmp_path, cli):
    noise = np.random.default_rng(0).bytes(9000)
    harm(archive := write_tar(tmp_path / "pong.tgz", {"1.csv": b"action\n1", "noise": noise}))
    assert "pack it again" in cli.fails("preprocess", archive, "--out", tmp_path / "data")


def test_an_archive_that_would_unpack_too_large_is_refused_unread(tmp_path, cli):
    member = tarfile.TarInfo("1.csv")
    member.size = 2 * 10**9
    (tmp_path / "pong.tar").write_bytes(member.tobuf() + bytes(1024))
    words = ["preprocess", tmp_path / "pong.tar", "--out", tmp_path / "data"]
    assert "unpacked bytes" in cli.fails(*words)


def test_an_endless_line_is_refused(tmp_path, cli):
    (tmp_path / "pong.csv").write_text("action\n" + "1" * (LIMITS["characters in a line"] + 1))
    words = ["preprocess", tmp_path / "pong.csv", "--out", tmp_path / "data"]
    assert "characters in a line" in cli.fails(*words)


def test_huge_and_damaged_pictures_are_refused_quietly(capfd):
    with pytest.raises(lfd.LfdError, match="pixels a side"):
        decode(png(np.zeros((16, LIMITS["pixels a side"] + 1), np.uint8)), "wide")
    with pytest.raises(lfd.LfdError, match="damaged PNG"):
        decode(png(shade(1))[:-20], "cut")
    assert capfd.readouterr().err == ""


def test_every_usual_layout_is_one_screen():
    rgb = np.full((210, 160, 3), (200, 90, 0), np.uint8)
    grey = np.full((84, 84), round(0.299 * 200 + 0.587 * 90), np.uint8)
    stack = np.stack([grey * 0] * 3 + [grey])
    rgba = np.dstack([rgb, np.full((210, 160), 255, np.uint8)])
    layouts = [rgb, rgb.transpose(2, 0, 1), rgba, np.stack([rgb * 0, rgb]), rgb.astype(float)]
    for picture in [*layouts, grey[None], grey[..., None], stack, stack.transpose(1, 2, 0)]:
        assert np.array_equal(next(iter(pack([picture], ""))), grey)
    assert np.array_equal(next(iter(pack([grey / 255], ""))), grey)
    with pytest.raises(lfd.LfdError, match="save uint8"):
        next(iter(pack([grey / 255 - 0.5], "")))


@pytest.mark.filterwarnings("error")
def test_an_odd_npy_header_is_read_without_a_remark():
    np.save(buffer := io.BytesIO(), [1, 3, 4])
    odd = io.BytesIO(buffer.getvalue().replace(b"(3,), ", b"(3L,),"))
    assert NpyStream(odd, "odd").whole().tolist() == [1, 3, 4]
