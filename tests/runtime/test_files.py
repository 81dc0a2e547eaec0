from pathlib import Path

import pytest

from boxopt.errors import InputError
from boxopt.runtime.files import atomic_write, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "model.json").write_text("old")
    with pytest.raises(RuntimeError), atomic_write(tmp_path / "model.json") as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.json", "old")]


def test_a_folder_that_does_not_exist_is_not_made_a_file(tmp_path):
    with pytest.raises(InputError, match="names a folder"):
        write_text(f"{tmp_path}/results/", "text")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's devices and links")
@pytest.mark.parametrize(("link", "cause"), [("out", "leads back to itself"), ("/dev/full", "No space")])
def test_an_unwritable_link_is_named(tmp_path, link, cause):
    (tmp_path / "out").symlink_to(link)
    with pytest.raises(InputError, match=f"cannot write .*out: .*{cause}"):
        write_text(tmp_path / "out", "text")
