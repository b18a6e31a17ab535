"""Saved results: files of every released format open whole, and damaged ones are refused."""

import copy
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from codediff import Error, cuda_stats, load
from codediff.model.guards import Guard
from codediff.support import files

DATA = Path(__file__).parents[1] / "data"


def written(name):
    return json.loads((DATA / f"{name}.tuning").read_text())


def reloaded(content, folder):
    (folder / "t.tuning").write_text(json.dumps(content))
    return load(folder / "t.tuning")


@pytest.fixture(scope="module")
def current():
    return load(DATA / "version_2.tuning").to_dict()


def test_a_sound_binary_from_version_1_is_recommended():
    loaded = load(DATA / "version_1.tuning")
    assert (loaded.baseline.stats.registers, loaded.verdict) == (32, "not measured")
    assert (loaded.recommended.edits, loaded.notes) == (("shared_spills",), loaded._state.notes)
    assert "STS" in cuda_stats(loaded.best).opcodes


def test_an_unsound_binary_from_version_1_opens_whole_and_is_not_launched(tmp_path):
    old, first = written("either"), load(DATA / "either.tuning")
    for loaded in (first, reloaded(first.to_dict(), tmp_path)):
        assert (loaded.verdict, loaded.speedup, loaded.best.number) == ("faster", old["speedup"], 18)
        assert [trial.time for trial in loaded.trials] == [trial["time"] for trial in old["trials"]]
        assert loaded.best._record.recipe.value_of("read_only") == ((4, 18),)
        assert loaded.recommended == loaded.baseline
        assert "Trial 18 is not launched" in loaded.notes[-1]


def test_every_control_of_version_1_becomes_an_edit(tmp_path):
    old = written("version_1")
    edits = {"known_signs": True, "constants": [[5, 27]], "aligned": [4], "apart": [[4, 13]], "prefetch": 256}
    old["trials"][0]["controls"] |= edits
    steps = {edit["name"]: edit["value"] for edit in reloaded(old, tmp_path).trials[0].to_dict()["edits"]}
    names = ("sign_tests", "shapes", "aligned", "read_only", "prefetch")
    assert [steps[name] for name in names] == list(edits.values())


def test_version_2_opens_whole_and_waits_for_its_check(current, tmp_path):
    old = written("version_2")
    for before, after in zip(old["trials"], current["trials"], strict=True):
        assert all(before[key] == after[key] for key in ("status", "time", "edits", "stats", "identity"))
    loaded = reloaded(current, tmp_path)
    assert (loaded.speedup, loaded.recommended.number) == (old["speedup"], old["best"]["number"])
    assert "checks it at its first launch" in " ".join(str(loaded).split())
    old["environment"]["setup"]["method"] = "equal to the baseline within rtol=0.0001, atol=1e-06"
    old["trials"][old["best"]["number"] - 1]["doubt"] = "Its edits make other code today."
    loaded = reloaded(old, tmp_path)
    assert (loaded._state.tolerance, loaded.recommended == loaded.best) == ((1e-4, 1e-6), False)


def test_a_number_like_an_address_counts_as_one_where_an_old_file_does_not_say(tmp_path):
    old = written("version_2")
    del old["interface"]["details"]["holds_addresses"]
    assert not reloaded(old, tmp_path).to_dict()["interface"]["details"]["holds_addresses"]
    old["module"]["text"] += f"// {0x7F12_3400_0000}"
    assert reloaded(old, tmp_path).to_dict()["interface"]["details"]["holds_addresses"]


def changed(content, path, value):
    content = inner = copy.deepcopy(content)
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        inner = inner[step]
    inner[last] = value
    return content


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 99, "Upgrade codediff"),
        ("seed", "__import__('os')", "belongs"),
        ("environment.ptxas", "/bin/sh", "names a program"),
        ("baseline.binary.cubin", "AAAA", "checksum"),
        ("confirmation.number", -1, "no trial"),
        ("module.flags", ["-o", "x"], "option '-o'"),
        ("module.flags", ["-maxrregcount", "64", "kernel.ptx"], "option 'kernel.ptx'"),
        ("trials.0.controls.ptxas_options", ["--options-file=flags.txt"], "which a file may not"),
        ("trials.0.controls.ptxas_options", ["-O1 -o x"], "which a file may not"),
        ("trials.0.edits.0.value", {}, "not a whole"),
        ("baseline.launch.grid", [8], "not a whole"),
        ("baseline.binary.guards", [{"kind": "within", "values": [999, 0, 1]}], "parameter 999"),
        ("baseline.binary.guards", [{"kind": "within", "values": [[2], 0, 1]}], "not a whole"),
        ("baseline.binary.guards", [{"kind": "multiple_of", "values": [2, 0]}], "multiple of 0"),
        ("baseline.binary.guards", [{"kind": "block_is", "values": [4]}], "not a whole"),
        ("trials.14.mapping", [{"kind": "reshape", "values": [[0, 1, 1], [0, 1, 2]]}], "not a whole"),
        ("interface.details.carveout", "half", "interface.details.carveout"),
        ("interface.details.declared_signatures", 7, "interface.details.declared_signatures"),
        ("interface.details", {}, "lacks"),
    ],
)
def test_a_damaged_file_is_refused(current, tmp_path, path, value, message):
    with pytest.raises(Error, match=message):
        reloaded(changed(current, path, value), tmp_path).kernel  # noqa: B018


def test_flags_that_only_steer_the_code_are_allowed(current, tmp_path):
    flags = ["-O1", "--maxrregcount", "40", "-dlcm=cg", "--fmad=false", "-warn-spills", "--opt-level=2"]
    loaded = reloaded(changed(current, "trials.0.controls.ptxas_options", flags), tmp_path)
    assert loaded.trials[0].controls.ptxas_options == tuple(flags)


def test_a_save_removes_the_drafts_of_killed_writers_alone(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    dead, live = (tmp_path / f"{files._drafts_here()}{pid}-0.part" for pid in (ended.pid, os.getpid()))
    dead.touch()
    live.touch()
    saved = files.write_atomically(tmp_path / "t.tuning", b"{}")
    assert sorted(tmp_path.iterdir()) == [live, saved]


def test_the_saved_names_of_guards_and_the_order_of_their_fields_stay():
    released = {
        "within": "parameter low high",
        "multiple_of": "parameter divisor",
        "span_at_most": "parameter size",
        "disjoint": "first second",
        "block_is": "block",
        "threads_at_most": "threads",
        "extents_at_most": "extents",
    }
    assert {
        kind: " ".join(f.name for f in dataclasses.fields(Guard.KINDS[kind])) for kind in released
    } == released
