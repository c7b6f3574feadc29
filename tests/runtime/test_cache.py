import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
import pytest

from anyfold.runtime import cache
from tests.runtime.kernels import needs_posix


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYFOLD_CACHE_DIR", str(tmp_path / "an 'odd' namé"))
    monkeypatch.setattr(cache, "_compiler", lambda: b"a compiler")
    return Path(cache.cache_dir())


def ask(key, value):
    return cache.remembered(lambda: key, lambda: value)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_value_is_made_once_for_each_key_and_compiler(monkeypatch):
    assert [ask(b"a", 1), ask(b"a", 2), ask(b"b", 3)] == [1, 1, 3]
    monkeypatch.setattr(cache, "_compiler", lambda: b"another")
    assert ask(b"a", 4) == 4


def test_nothing_is_kept_without_a_steady_key(folder):
    assert [ask(None, 1), ask(None, 2)] == [1, 2]
    keys = [b"before", None]
    assert cache.remembered(lambda: keys.pop(0), lambda: 3) == 3
    assert not folder.exists()


def test_the_folder_can_be_moved_or_turned_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANYFOLD_CACHE_DIR", "off")
    assert [ask(b"a", 1), ask(b"a", 2)] == [1, 2]
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("ANYFOLD_CACHE_DIR")
    assert Path(cache.cache_dir()).parent == platformdirs.user_cache_path("anyfold", False)


@needs_posix
def test_a_user_with_no_home_has_no_cache(monkeypatch):
    for name in ("ANYFOLD_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert [ask(b"a", 1), ask(b"a", 2)] == [1, 2]


def test_any_damage_is_noticed_and_mended(folder):
    ask(b"a", "old")
    (entry,) = files(folder)
    sound = entry.read_bytes()
    flipped = [sound[:k] + bytes([sound[k] ^ 1]) + sound[k + 1 :] for k in range(len(sound))]
    for damaged in [*flipped, *(sound[:k] for k in range(len(sound))), sound + b"\0"]:
        entry.write_bytes(damaged)
        assert [ask(b"a", "new"), ask(b"a", "newer")] == ["new", "new"]


def test_an_entry_under_another_name_is_not_used(folder):
    ask(b"a", 1)
    (first,) = files(folder)
    ask(b"b", 2)
    (second,) = set(files(folder)) - {first}
    shutil.copy(first, second)
    assert ask(b"b", 3) == 3


@needs_posix
def test_entries_are_private_and_others_are_not_trusted(folder, monkeypatch):
    umask = os.umask(0)
    try:
        ask(b"a", 1)
    finally:
        os.umask(umask)
    (entry,) = files(folder)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry.parent, entry)]
    assert modes == [0o700, 0o700, 0o600]
    entry.chmod(0o606)
    assert ask(b"a", 2) == 2
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert ask(b"a", 3) == 3


def test_a_folder_that_cannot_be_written_only_costs_the_caching(folder):
    folder.parent.write_text("a file is in the way")
    assert [ask(b"a", 1), ask(b"a", 2)] == [1, 2]


def test_a_writer_that_dies_halfway_harms_nobody(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", lambda *paths: sys.exit())
        ask(b"a", 1)
    assert [ask(b"a", 2), ask(b"a", 3)] == [2, 2]


def test_the_least_recently_used_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHELF_BYTES", 16_000)
    paths = [str(folder / "00" / name) for name in "abcd"]
    for age, path in enumerate(paths[:3]):
        cache._write(path, bytes(5000))
        os.utime(path, (age, age))
    assert cache._read(paths[0]) == bytes(5000)
    cache._write(paths[3], bytes(5000))
    cache._write(paths[1], bytes(16_000))  # too large ever to fit
    assert sorted(path.name for path in files(folder)) == ["a", "c", "d"]


def test_readers_writers_and_cleaners_may_race(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHELF_BYTES", 20_000)

    def use(turn):
        key = bytes([turn % 5])
        if turn % 7 == 0:
            shutil.rmtree(folder, ignore_errors=True)
        return ask(key, key * 9000) == key * 9000

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(use, range(300)))
