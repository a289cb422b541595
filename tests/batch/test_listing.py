import os
import tracemalloc

import pytest

from ocl4dnn import Error
from ocl4dnn.batch.listing import Listing


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(*sources):
    return [entry.name for entry in Listing(list(map(str, sources)))]


def test_a_folder_gives_its_pictures_sorted_and_named_from_it(tmp_path):
    touch(tmp_path, "b.JPG", "a/z.Png", "é 猫.tiff", "notes.md", ".hidden.jpg", "._b.JPG", ".git/x.png", "c.jpg/d.webp")
    listing = Listing([str(tmp_path)])
    assert [entry.name for entry in listing] == ["a/z.Png", "b.JPG", "c.jpg/d.webp", "é 猫.tiff"]
    assert all(os.path.isfile(entry.path) for entry in listing)
    assert (len(listing), listing.passed_over) == (4, 1)


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "top/a.png", "elsewhere/b.png")
    for name, target in {"out": tmp_path / "elsewhere", "back": tmp_path / "top", "loop.png": "loop.png"}.items():
        (tmp_path / "top" / name).symlink_to(target)
    assert names(tmp_path / "top") == ["a.png", "loop.png", "out/b.png"]


def test_patterns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "p/a.jpg", "p/b.png", "p/q/c.jpg", "p/notes.md", "p/raw.dat", "odd[1]/d.png")
    assert names("p/*.jpg") == ["p/a.jpg"]
    assert names("p/**/*.jpg") == ["p/a.jpg", "p/q/c.jpg"]
    assert names("p/*") == names("p/**") == ["p/a.jpg", "p/b.png", "p/q/c.jpg"]
    assert names("p/*.dat") == ["p/raw.dat"]
    assert names("odd[1]") == ["d.png"]


def test_several_sources_are_named_by_path_and_overlap_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "x/a.png", "y/a.png")
    assert names("y", "x/", "./x//a.png", "*/a.png") == ["x/a.png", "y/a.png"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_list_files_as_people_save_them(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "here é.png", "set/beside.png", "set/take 2", "set/labelled.png")
    text = "here é.png\r\n\r\nbeside.png \r\n./beside.png\r\ntake 2\r\nlabelled.png 7\r\ngone.png 3"
    (tmp_path / "set" / "all.txt").write_bytes(text.encode(encoding))
    found = {entry.name: os.path.exists(entry.path) for entry in Listing(["set/all.txt"])}
    assert found == {"beside.png": True, "gone.png": False, "here é.png": True, "labelled.png": True, "take 2": True}


@pytest.mark.parametrize("line", ["a 1.png 0 1 -1", "a 1.png\t0.25", "a 1.png,3", '"a 1.png"', '"a 1.png" 3'])
def test_labels_and_quotes_are_no_part_of_a_listed_path(tmp_path, line):
    touch(tmp_path, "a 1.png")
    (tmp_path / "all.txt").write_text(line)
    assert names(tmp_path / "all.txt") == ["a 1.png"]


@pytest.mark.parametrize("typo", ["phtos", "phtos/*.png"])
def test_a_mistyped_source_is_not_hidden_by_a_good_one(tmp_path, typo):
    touch(tmp_path, "good/a.png")
    with pytest.raises(Error, match="phtos"):
        names(tmp_path / "good", tmp_path / typo)


def test_what_names_no_pictures_is_refused(tmp_path):
    (tmp_path / "binary.txt").write_bytes(b"a\0b")
    for source, cause in [
        ("", "no pictures"),
        ("*.png", "no pictures"),
        ("binary.txt", "not a text"),
        ("no.txt", "read"),
    ]:
        with pytest.raises(Error, match=cause):
            names(tmp_path / source)


def test_a_long_list_is_not_held_in_memory(tmp_path):
    (tmp_path / "all.txt").write_text("".join(f"{'x' * 200}{index}.png\n" for index in range(5000)))
    tracemalloc.start()
    try:
        count = sum(1 for _ in Listing([str(tmp_path / "all.txt")]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 5000 and peak < 300_000
