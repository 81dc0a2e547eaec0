import pytest

from boxopt.runtime.files import atomic_write


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "model.json").write_text("old")
    with pytest.raises(RuntimeError), atomic_write(tmp_path / "model.json") as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.json", "old")]
