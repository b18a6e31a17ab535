"""The search for time and its confirmation, with real compilers and a stand-in for the GPU."""

import dataclasses
import hashlib

import numpy as np
import pytest

from codediff import Error, call, code_diff, code_for, cuda_stats, load, tune
from codediff.edits import registry
from codediff.edits.base import Edited, PtxEdit, Refused
from codediff.gpu.messages import Fault
from codediff.model.guards import Within
from codediff.support.arrays import launch_facts
from codediff.toolchain.cubin import Cubin
from codediff.toolchain.disassembly.nvdisasm import disassemble
from codediff.tuning import candidates
from codediff.tuning.moves import Choice, Move, MoveHistory
from codediff.ui.cli.main import main
from tests.support.cells import kernel, run_cell
from tests.support.stand_in_gpu import StandInGpu, by_code_size

X, Y = np.random.default_rng(0).random((2, 1024), np.float32)
SMOOTH = call(kernel("if i + 1 < x.size:\n    y[i] = x[i] + x[i + 1] * 0.5", "x, y"))[8, 128](X, Y)
OPTIONS = {"arch": "sm_90", "search_space": False}


def code_of(binary):
    return Cubin(binary.image).code(binary.entry)


def at_random(binary):
    """As a GPU's times are: equal for equal code, and otherwise hard to foresee."""
    return 1e-4 + hashlib.sha256(code_of(binary) + str(binary.launch).encode()).digest()[0] * 1e-7


def objection(tuning, job):
    facts = launch_facts(code_for(job, "ptx", arch="sm_90")._compilation.kernel_call())
    return tuning._state.artifact(tuning._state.best).objection(facts)


def test_the_winner_is_confirmed_and_says_what_each_part_brought(monkeypatch, tmp_path):
    StandInGpu(monkeypatch, lambda binary: by_code_size(binary) * (0.5 if binary.launch.threads == 64 else 1))
    tuning = tune(SMOOTH, "time", 24, **OPTIONS)
    assert (tuning.verdict, tuning.recommended) == ("faster", tuning.best)
    assert "block_shape" in tuning.best.edits
    assert (tuning.baseline.launch, tuning.best.launch) == (
        ((8, 1, 1), (128, 1, 1)),
        ((16, 1, 1), (64, 1, 1)),
    )
    assert tuning.contributions[0].name == "block_shape"
    assert tuning.contributions[0].gain > 1.5
    assert tuning.contributions[0].by_hand in " ".join(tuning.to_html().split()).replace("&#x27;", "'")
    assert "invalid" not in {trial.status for trial in tuning.trials}
    loaded = load(tuning.save(tmp_path / "t.tuning"))
    assert loaded.to_dict() == tuning.to_dict()
    assert loaded._state.artifact(loaded._state.best) == tuning._state.artifact(tuning._state.best)
    assert code_diff(loaded.best, tuning.best).identical
    exported = tuning.save(tmp_path / "t.ptx").read_text()
    assert "// - the block is 128x1x1" in exported
    assert cuda_stats(tmp_path / "t.ptx").registers


@pytest.mark.parametrize("gain", [1.01, 1.1])
def test_acfs_get_the_trials_and_a_place_in_the_winner_only_if_they_pay(monkeypatch, search_spaces, gain):
    compile_candidate = candidates.compile_candidate

    def marked(module, recipe, *more):
        """Most ACFs leave so small a kernel as it is, so their binaries are told apart by a suffix."""
        built = compile_candidate(module, dataclasses.replace(recipe, acf=None), *more)
        if not (recipe.acf and built.build):
            return built
        build = dataclasses.replace(built.build, cubin=built.build.cubin + b"ACF")
        return built._replace(build=build, identity=built.identity + recipe.acf.hex())

    monkeypatch.setattr(candidates, "compile_candidate", marked)
    monkeypatch.setattr("codediff.tuning.strategy._OPENING", {"time": (2,)})
    StandInGpu(monkeypatch, lambda binary: 1e-4 / (gain if binary.image.endswith(b"ACF") else 1))
    tuning = tune(SMOOTH, "time", 48, arch="sm_90")
    assert bool(tuning.recommended.controls.acf) == (gain > 1.02)
    assert (len({trial.controls.acf for trial in tuning.trials}) > 26) == (gain > 1.02)


def test_a_verdict_on_a_busy_gpu_says_so(monkeypatch):
    gpu = StandInGpu(monkeypatch)

    def get_busy(tuning):
        if len(tuning.trials) == 2:
            gpu.time_of = lambda binary: 5 * by_code_size(binary)

    assert not tune(SMOOTH, "time", 2, **OPTIONS).notes
    assert "Other work on the GPU" in tune(SMOOTH, "time", 2, progress=get_busy, **OPTIONS).notes[-1]


def test_no_gain_is_the_verdict_same(monkeypatch):
    StandInGpu(monkeypatch, lambda binary: 1e-4)
    tuning = tune(SMOOTH, "time", 6, **OPTIONS)
    assert (tuning.verdict, tuning.recommended.number, tuning.contributions) == ("same", 0, [])


@pytest.mark.parametrize("is_fatal", [False, True])
def test_a_winner_that_goes_wrong_only_later_is_rejected(monkeypatch, is_fatal):
    gpu = StandInGpu(monkeypatch, at_random)
    leader = tune(SMOOTH, "time", 12, confirm=False, **OPTIONS).best
    image = leader._record.build.cubin

    def fault_of(binary):
        if binary.image == image and is_fatal:
            raise Fault("it trapped")
        return "3 values differ" if binary.image == image else None

    def turn_bad(tuning):
        if len(tuning.trials) == 12:
            gpu.fault_of = fault_of

    tuning = tune(SMOOTH, "time", 12, progress=turn_bad, **OPTIONS)
    assert tuning.trials[leader.number - 1].status == "rejected"
    assert tuning.best.number != leader.number


def test_edits_that_change_rounding_need_a_tolerance(monkeypatch):
    StandInGpu(monkeypatch)

    def tried(**options):
        tuning = tune(SMOOTH, "time", 4, confirm=False, **options, **OPTIONS)
        return {name for trial in tuning.trials for name in trial.edits}, " ".join(tuning.notes)

    assert "float32" not in tried(rtol=1e-4)[0]
    assert "float32" in tried(inexact=True, rtol=1e-4)[0]
    edits, notes = tried(inexact=True)
    assert "float32" not in edits
    assert "Give rtol=" in notes


def test_the_users_constants_are_searched_with_their_launch(monkeypatch, tmp_path):
    source = """
        EACH = 1

        @cuda.jit
        def k(x, y):
            for j in range(EACH):
                y[cuda.grid(1) * EACH + j] = x[cuda.grid(1) * EACH + j]
    """
    k = run_cell(source)["k"]
    StandInGpu(
        monkeypatch,
        lambda binary: 1e-6 * binary.launch.extents[0],
        lambda binary: "y differs" if binary.launch.extents[0] == 128 else None,
    )
    choices = {"parameters": {"EACH": [1, 2, 4, 8]}, "launch": lambda EACH: (8 // EACH, 128)}
    tuning = tune(call(k)[8, 128](X, Y), "time", 8, **choices, **OPTIONS)
    assert [(trial.parameters, trial.status) for trial in tuning.trials[2:4]] == [
        ({"EACH": 4}, "ok"),
        ({"EACH": 8}, "rejected"),
    ]
    assert (tuning.best.parameters, k.py_func.__globals__["EACH"]) == ({"EACH": 4}, 1)
    loaded = load(tuning.save(tmp_path / "t.tuning"))
    assert loaded.best.launch == ((2, 1, 1), (128, 1, 1))
    assert objection(loaded, call(k)[8, 128](Y, X)) is None
    assert "launch" in objection(loaded, call(k)[4, 128](X, Y))
    assert "is 1024" in objection(loaded, call(k)[8, 128](X[:1000], Y[:1000]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": [8]}, "a dict of lists"),
        ({"parameters": {"NOPE": [8]}}, "NOPE"),
        ({"parameters": {"TILE": []}}, "no value for TILE"),
        ({"parameters": {"TILE": [object()]}}, "Python numbers"),
        ({"launch": lambda: (1, 1)}, "launch= is a function"),
        ({"parameters": {"TILE": [8]}, "objective": "spills"}, "search for time"),
    ],
)
def test_bad_constants_are_named(monkeypatch, options, message):
    StandInGpu(monkeypatch)
    with pytest.raises(Error, match=message):
        tune(SMOOTH, **{"objective": "time", **options}, **OPTIONS)


class Streaming(PtxEdit):
    name = "streaming"

    def offers(self, subject):
        return ["wt"]

    def apply(self, code, value):
        text = code.text.replace("st.global.", f"st.global.{value}.")
        return Edited(dataclasses.replace(code, text=text), (Within(2, 1000, 2000),))

    def label(self, value):
        return "stores that go straight through"


def test_a_new_edit_is_searched_guarded_labelled_saved_and_loaded(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setitem(registry.edits(), Streaming.name, Streaming())
        assert "st.global.wt" in code_for(SMOOTH, "ptx", edits="streaming").text
        StandInGpu(patch, lambda binary: 1e-4 if "STRONG.SYS" in disassemble(binary.image) else 2e-4)
        path = tune(SMOOTH, "time", 12, **OPTIONS).save(tmp_path / "t.tuning")
    loaded = load(path)  # it opens even where the edit is unknown
    assert (loaded.verdict, loaded.contributions[0].name) == ("faster", "streaming")
    assert "stores that go straight through" in str(loaded.best.controls)
    assert objection(loaded, SMOOTH) is None
    assert objection(loaded, SMOOTH(X[:999], Y[:999])) == "parameter 2 is from 1000 to 2000"


def test_a_search_resumes_among_rounds_that_overlap(monkeypatch, tmp_path):
    StandInGpu(monkeypatch, at_random)
    options, path = {"confirm": False, **OPTIONS}, tmp_path / "t.tuning"
    whole = tune(SMOOTH, "time", 72, **options)
    tune(SMOOTH, "time", 53, checkpoint=path, **options)
    resumed = tune(SMOOTH, "time", 72, checkpoint=path, **options)
    assert [t.controls for t in resumed.trials] == [t.controls for t in whole.trials]


def test_a_resumed_search_goes_on_as_if_it_had_not_stopped(monkeypatch, tmp_path):
    StandInGpu(monkeypatch, at_random)
    options = {"confirm": False, **OPTIONS}
    tune(SMOOTH, "time", 9, checkpoint=tmp_path / "t.tuning", **options)
    resumed = tune(SMOOTH, "time", 20, checkpoint=tmp_path / "t.tuning", **options)
    assert [t.controls for t in resumed.trials] == [
        t.controls for t in tune(SMOOTH, "time", 20, **options).trials
    ]
    with pytest.raises(Error, match="another grid or block"):
        tune(SMOOTH[4, 256], "time", 24, checkpoint=tmp_path / "t.tuning", **options)
    StandInGpu(monkeypatch)
    tune(SMOOTH, "time", 1, specialize=True, checkpoint=tmp_path / "fixed.tuning", **options)
    with pytest.raises(Error, match="other arguments"):
        tune(SMOOTH(X[:512], Y[:512]), "time", 2, checkpoint=tmp_path / "fixed.tuning", **options)


def test_a_checkpoint_that_cannot_be_written_loses_nothing(monkeypatch, tmp_path):
    gpu, folder = StandInGpu(monkeypatch), tmp_path / "folder"
    with pytest.raises(Error, match="Could not write"):
        tune(SMOOTH, "time", 4, checkpoint=folder / "t.tuning", **OPTIONS)
    assert not gpu.measured
    folder.mkdir()
    remove_it = lambda tuning: len(tuning.trials) == 1 and folder.rename(tmp_path / "gone")  # noqa: E731
    tuning = tune(SMOOTH, "time", 4, checkpoint=folder / "t.tuning", progress=remove_it, **OPTIONS)
    assert (len(tuning.trials), tuning.verdict) == (4, "faster")
    assert "checkpoint is out of date" in tuning.notes[-1]


def test_a_failure_in_the_middle_keeps_the_trials(monkeypatch):
    def fault_of(binary):
        if len(gpu.measured) > 2:
            raise Error("The GPU is gone.", "Find it.")

    gpu = StandInGpu(monkeypatch, fault_of=fault_of)
    tuning = tune(SMOOTH, "time", 12, **OPTIONS)
    assert sum(trial.status == "ok" for trial in tuning.trials) == 2
    assert "The GPU is gone" in tuning.notes[-1]


def test_the_search_prefers_moves_that_have_mattered():
    moves = good, swinging, idle, ruinous = [Move(Choice("edit", name), True, 0.05) for name in "abcd"]
    history, leader = MoveHistory(), {Choice("acf", ""): b"an ACF"}
    history.add({}, 1.0)
    for move, score in zip(moves, (0.8, 1.1, 1.0, 5.0), strict=True):
        history.add({move.choice: True}, score)
    assert sorted(moves, key=lambda move: -history.expected_gain(move, leader)) == [
        good,
        swinging,
        idle,
        ruinous,
    ]
    undoing = good._replace(option=None)
    assert history.expected_gain(undoing, {good.choice: True}) < history.expected_gain(swinging, leader)


def test_a_move_that_lost_is_tried_again_in_another_structure():
    stage, coarsen = Choice("edit", "stage"), Choice("edit", "coarsen")
    history, move = MoveHistory([stage, coarsen]), Move(coarsen, (2, 2), 0.08)
    history.add({}, 1.0)
    history.add({coarsen: (2, 2)}, 1.6)
    assert history.expected_gain(move, {}) < 0 < 0.05 < history.expected_gain(move, {stage: 32})
    history.add({stage: 32}, 0.9)
    history.add({stage: 32, coarsen: (2, 2)}, 1.6)
    assert history.expected_gain(move, {stage: 32}) < 0


def test_a_move_that_displaced_another_edit_and_lost_is_not_repeated():
    stage, block, flag = Choice("edit", "stage"), Choice("edit", "block_shape"), Choice("flag", "-O1")
    history = MoveHistory([stage])
    history.add({stage: 32}, 0.2)
    history.add({block: 64}, 2.0, origin=({stage: 32}, block))
    assert history.expected_gain(Move(block, 64, 0.08), {stage: 32, flag: "-O1"}) < -0.5


def test_edits_are_an_option_of_the_command_line_too(tmp_path):
    path = str(code_for(SMOOTH, "ptx", arch="sm_90").save(tmp_path / "k.ptx"))
    assert main(["diff", path, "--edits-2", "sign_tests,prefetch", "--exit-code"]) == 1
    assert main(["diff", path, "--edits-2", "prefech"]) == 2


def test_exact_leaves_out_an_edit_that_is_refused_and_naming_it_is_an_error(monkeypatch):
    def refuse(code, value):
        raise Refused("It is not sure.")

    monkeypatch.setattr(registry.edit_named("int32"), "apply", refuse)
    (note,) = code_for(SMOOTH, "ptx", edits="exact", arch="sm_90").notes
    assert ("32-bit" in note, "arrays do not overlap" in note) == (False, True)
    with pytest.raises(Error, match="not sure"):
        code_for(SMOOTH, "ptx", edits="int32", arch="sm_90")
    with pytest.raises(Error, match="Did you mean 'signs'"):
        code_for(SMOOTH, "ptx", edits={"exact": True, "sings": False})
