import multiprocessing

import pytest

from orchestra import InputError
from orchestra.compaction import Archive


def add_steps(path, numbers, barrier):
    for number in numbers:
        archive = Archive.load(path)
        barrier.wait(60)  # every writer now holds a copy that lacks the others' next step
        archive.add({number: f"step {number}"})
        archive.save(path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_that_share_an_archive_lose_nothing(tmp_path):
    path, context = tmp_path / "archive.json", multiprocessing.get_context("fork")
    Archive().save(path)
    barrier = context.Barrier(3)
    shares = [range(first, 30, 3) for first in range(3)]
    writers = [context.Process(target=add_steps, args=(path, share, barrier)) for share in shares]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(120)
    assert Archive.load(path).steps == {number: f"step {number}" for number in range(30)}


def test_a_file_of_something_else_is_left_as_it_is(tmp_path):
    path, notes = tmp_path / "archive.json", tmp_path / "notes.txt"
    Archive({1: "ours"}).save(path)
    notes.write_text("Mine.")
    for file, cause in ((path, "another conversation"), (notes, "not an archive")):
        with pytest.raises(InputError, match=cause):
            Archive({1: "theirs"}).save(file)
    assert (Archive.load(path).steps, notes.read_text()) == ({1: "ours"}, "Mine.")
    with pytest.raises(InputError, match="Cannot write"):
        Archive().save(tmp_path / "missing" / "archive.json")
