import pytest

from lfd.common.errors import LfdError
from lfd.common.settings import read_toml


def test_a_pasted_setting_counts_and_none_counts_twice(tmp_path):
    (file := tmp_path / "a.toml").write_text("batch-size =\xa08\r\n", "utf-8-sig")
    assert read_toml(file) == {"batch_size": 8}
    file.write_text("batch-size = 8\nbatch_size = 9")
    with pytest.raises(LfdError, match="sets batch-size twice"):
        read_toml(file)
