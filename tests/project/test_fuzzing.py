"""A short run of the fuzzer."""

import pytest

from tests.support.fuzzing import TARGETS, try_seed


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_damaged_files_are_read_or_refused(tmp_path, target):
    for seed in range(300):
        try_seed(target, seed, tmp_path)


@pytest.mark.filterwarnings("ignore::boxopt.errors.InputWarning")
@pytest.mark.parametrize("target", ["arff", "model"])
def test_the_fuzzer_starts_from_sound_files(tmp_path, target):
    use, sound = TARGETS[target]
    for text in sound:
        (tmp_path / "input").write_text(text, encoding="utf-8")
        use(tmp_path / "input")
