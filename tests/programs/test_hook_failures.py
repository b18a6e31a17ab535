"""Whatever fails inside a hook, the program's own launch is made, and once."""

import contextlib
import types

import pytest

import codediff
from codediff.frontends.interception import watched
from codediff.frontends.launching import KernelRaised
from codediff.programs import hooks as hooks_module
from codediff.programs.hooks import Listener, hooks


def fail(*_):
    raise ZeroDivisionError


@contextlib.contextmanager
def listening(launch):
    listener = Listener()
    listener.launch, listener.watches_all = launch, False
    hooks.add(listener)
    try:
        yield
    finally:
        hooks.remove(listener)


@pytest.mark.parametrize(
    ("launch", "attempt", "runs"),
    [
        (fail, None, 1),
        (lambda key, size, describe, run, attempt: (run(), fail()), None, 1),
        (lambda key, size, describe, run, attempt: attempt(None) and run(), fail, 1),
        (lambda key, size, describe, run, attempt: (attempt(None), fail()), lambda _: None, 0),
    ],
)
def test_a_listener_that_fails(launch, attempt, runs):
    made = []
    with listening(launch):
        result = hooks.launch("key", 1, fail, lambda: made.append(1) or "result", attempt)
    assert (len(made), result) == (runs, "result" if runs else None)


def test_the_launchs_own_errors_reach_the_program():
    def raise_after_launching(_):
        with KernelRaised.wrapping():
            fail()

    with listening(lambda key, size, describe, run, attempt: attempt(None) if attempt else run()):
        for run, attempt in ((fail, None), (pytest.fail, raise_after_launching)):
            with pytest.raises(ZeroDivisionError):
                hooks.launch("key", 1, fail, run, attempt)


def test_a_call_that_cannot_be_read_is_made_as_it_stands():
    assert watched(hooks, lambda x, y: x + y, fail)(1, y=2) == 3


def test_an_interceptor_that_cannot_be_installed(monkeypatch, caplog):
    monkeypatch.setattr(hooks_module, "_interceptors", lambda only_quick=False: [("types", fail)])
    with codediff.apply():
        assert "types cannot be watched" in caplog.text


def test_cutile_takes_any_argument_under_apply(monkeypatch, tmp_path):
    tile, launched = pytest.importorskip("cuda.tile"), []
    monkeypatch.setattr(tile, "launch", lambda *args: launched.append(args[3]))
    args = "text", tile.float32, types.SimpleNamespace(size=1)
    with codediff.apply(tmp_path):
        tile.launch(0, (1,), tile.kernel(lambda a, b, c: None), args)
    assert launched == [args]
