"""The quick choice among winners is the one that asking every guard would make."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from numba import cuda

from codediff import call
from codediff.frontends.numba.gpu.launch.quick import QuickLauncher, Target
from codediff.frontends.routes import Route
from codediff.model.geometry import Launch
from codediff.model.guards import BlockIs, Disjoint, LaunchFacts, MultipleOf, SpanAtMost, Within
from codediff.runtime.dispatch import Dispatcher, tuned_kernel
from codediff.toolchain.loaded_binary import LoadedBinary
from tests.support.cells import kernel
from tests.support.dispatching import Subject
from tests.support.stand_in_driver import StandInDriver

GUARDS = (
    Disjoint(4, 11),
    MultipleOf(4, 16),
    Within(5, 0, 8),
    SpanAtMost(11, 32),
    Within(14, -1, 3),
    BlockIs((64, 1, 1)),
)


@pytest.fixture(scope="module")
def subject():
    floats = cuda.float32[::1]
    return Subject(call(kernel("y[i] = x[i] + n", "x, y, n"))[4, 64](floats, floats, 3))


@pytest.mark.parametrize("gpus", [1, 2])
def test_winners_are_added_while_launches_go_on(monkeypatch, subject, gpus):
    driver, rng, usual = StandInDriver(monkeypatch, [(9, 0)] * gpus), random.Random(gpus), []
    live, start, route, winners = subject.interface.live, driver.allocate(), Route(), []
    driver.cuCtxSetCurrent(0)
    function = SimpleNamespace(
        handle=LoadedBinary(subject.baseline.cubin + b"own", subject.baseline.entry, 0)._kernel
    )
    own = SimpleNamespace(library=SimpleNamespace(get_cufunc=lambda: function), cooperative=False)
    target = Target(live.kernel.argument_types, route, own, None)
    quick = QuickLauncher(live.dispatcher, lambda *call: usual.append(call), lambda _: target)
    launcher = subject.compilation.frontend.launcher(subject.interface, live.kernel)
    quick.call((driver.numba_array(), driver.numba_array(), 0), live.dispatcher[128, 64])
    for step in range(1500):
        if step % 300 == 299:
            cubin = subject.baseline.cubin + bytes([step // 300])
            winners.append(replace(subject.baseline, cubin=cubin, guards=tuple(rng.sample(GUARDS, 4))))
            route.tuned = Dispatcher(launcher, subject.module, winners, subject.baseline)
        places = [(start + 4 * rng.randrange(24), rng.choice((4, 8, 9))) for _ in range(2)]
        n, block = rng.randint(-3, 5), rng.choice((32, 64))
        arrays = [driver.numba_array(size, address=address) for address, size in places]
        quick.call((*arrays, n), live.dispatcher[128, block])
        values = [word for at, size in places for word in (0, 0, size, 4, at, size, 4)] + [n]
        spans = {index: (at, at + 4 * size) for index, (at, size) in zip((4, 11), places, strict=True)}
        facts = LaunchFacts(Launch((128, 1, 1), (block, 1, 1)), values, spans)
        expected = next((w.cubin for w in winners if not w.objection(facts)), subject.baseline.cubin + b"own")
        assert driver.launches[-1].cubin == expected and len(driver.launches) == step + 1
    assert len(usual) == 1 and route.quick == 1500 and 100 < route.served < 1200


@pytest.mark.parametrize("verdict", [None, "It is wrong."])
def test_the_gate_is_asked_once_and_never_while_a_graph_is_recorded(monkeypatch, subject, verdict):
    driver, asked, own = StandInDriver(monkeypatch), [], []
    monkeypatch.setattr(subject.interface.live.dispatcher, "call", lambda *call: own.append(call))

    def gate(artifact, call, stream):
        asked.append(call().pointers[0].array)
        return verdict

    tuned = tuned_kernel(subject.interface, subject.module, [subject.tuned], subject.baseline, gate)
    x, y = driver.numba_array(), driver.numba_array()
    for driver.capturing in ({0}, {0}, (), (), {0}):
        tuned[128, 64](x, y, 1)
    assert asked == [x] and (len(driver.launches), len(own)) == ((0, 5) if verdict else (3, 2))
    itself = tuned_kernel(
        subject.interface, subject.module, [replace(subject.baseline)], subject.baseline, gate
    )
    itself[128, 64](x, y, 1)
    assert asked == [x] and driver.launches[-1].cubin == subject.baseline.cubin
