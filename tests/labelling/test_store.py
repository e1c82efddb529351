"""A kill at any step of a commit leaves the old results, or lets the next run finish the new."""

import os
from itertools import count

import pytest
from output_folders import contents

from ev_detectron.errors import InputError
from ev_detectron.labelling.store import SUMMARY, Store, written_files


def commit(store, name, files, text, **options):
    for file in files:
        store.scratch_file(name, file).write_text(text)
    store.commit(name, files, text, **options)


def old_folder(folder):
    with (store := Store(folder)).locked():
        for name, files in (("a", ["maps/a", "maps/a2"]), ("b", ["maps/b"]), (SUMMARY, ["all"])):
            commit(store, name, files, "old")
    return folder


def replace_one(store):
    commit(store, "a", ["maps/a", "maps/a3"], "new")


def replace_all(store):
    store = store.holding("new")
    replace_one(store)
    commit(store, SUMMARY, ["all"], "new", drops=["b"])


def state(folder):
    with (store := Store(folder)).locked():
        return contents(folder, hidden=False), {n: store.content(n) for n in store.images()}


def killed(folder, change, last, monkeypatch):
    """Whether `change` had more than `last` renames and removals, and so was stopped."""
    steps = count()

    def dying(call):
        def step(*arguments, **options):
            if next(steps) >= last:
                raise KeyboardInterrupt
            return call(*arguments, **options)

        return step

    with (store := Store(folder)).locked(), monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, dying(getattr(os, name)))
        try:
            change(store)
        except KeyboardInterrupt:
            return True
    return False


@pytest.mark.parametrize("change", [replace_one, replace_all])
def test_a_kill_at_any_step_leaves_all_the_old_or_all_the_new(change, tmp_path, monkeypatch):
    old = state(old_folder(tmp_path / "whole"))
    with (store := Store(tmp_path / "whole")).locked():
        change(store)
    new, outcomes = state(tmp_path / "whole"), []
    assert new[0]["maps/a"] == b"new" and "maps/a2" not in new[0]
    for last in count():
        if not killed(folder := old_folder(tmp_path / str(last)), change, last, monkeypatch):
            break
        assert {folder / name for name in contents(folder, hidden=False)} <= written_files(folder)
        outcomes.append([old, new].index(state(folder)))
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


def test_a_file_that_is_mended_after_a_kill_is_not_replaced(tmp_path, monkeypatch):
    assert killed(old_folder(tmp_path), replace_one, 1, monkeypatch)
    for name in ("a", "a2"):
        (tmp_path / "maps" / name).write_text("mended")
    with pytest.raises(InputError, match="maps/a has changed since"):
        state(tmp_path)
    (tmp_path / "maps/a").rename(tmp_path / "mine")
    files, _ = state(tmp_path)
    assert (files["mine"], files["maps/a"], files["maps/a2"]) == (b"mended", b"new", b"mended")
