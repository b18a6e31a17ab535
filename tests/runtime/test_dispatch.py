"""Which binary a call reaches, and with which parameters. The compilers are real, and the driver a stand-in."""

import struct
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda

from codediff import Error, call
from codediff.frontends.cuda_cpp.launcher import Live
from codediff.model.artifact import Relaunch
from codediff.model.geometry import Launch, Reshape
from codediff.model.guards import Disjoint, ThreadsAtMost, Within
from codediff.runtime.dispatch import Dispatcher, caveat
from tests.support.cells import kernel, run_cell
from tests.support.dispatching import Subject
from tests.support.stand_in_driver import FAILED, Array, StandInDriver


@pytest.fixture
def driver(monkeypatch):
    return StandInDriver(monkeypatch)


def originals(dispatcher):
    """The launches that reach the user's own kernel."""
    seen = []
    dispatcher.call = lambda args, config: seen.append(args)
    return seen


def words(launched):
    return [int.from_bytes(data, "little", signed=True) for data in launched.parameters]


@pytest.fixture(scope="module")
def copy():
    floats = cuda.float32[::1]
    return Subject(call(kernel("y[i] = x[i] * a + n", "x, y, a, n"))[4, 64](floats, floats, 2.0, 3))


def test_guards_choose_between_the_artifact_and_the_users_kernel(driver, copy):
    fallen_back = originals(copy.interface.live.dispatcher)
    tuned = copy.kernel(guards=(Disjoint(4, 11), Within(15, 0, 9), ThreadsAtMost(64)))
    x, y = driver.numba_array(), driver.numba_array()
    tuned[4, 64](x, y, 2.5, 3)
    (launched,) = driver.launches
    assert (launched.cubin, launched.grid, launched.block) == (copy.tuned.cubin, (4, 1, 1), (64, 1, 1))
    assert words(launched)[:7] == [0, 0, 256, 4, x.device_ctypes_pointer.value, 256, 4]
    assert launched.parameters[14:] == [struct.pack("d", 2.5), struct.pack("q", 3)]
    tail_of_x = driver.numba_array(8, address=x.device_ctypes_pointer.value + 1020)
    others = [
        (x, tail_of_x, 2.5, 3),
        (x, y, 2.5, -1),
        (x, y, 2, 3),
        (x, driver.numba_array(step=2), 2.5, 3),
        (x, y),
    ]
    for arguments in others * 2:
        tuned[4, 64](*arguments)
    tuned[2, 128](x, y, 2.5, 3)
    assert (len(driver.launches), len(fallen_back)) == (1, 11)
    tuned.forall(100)(x, y, 2.5, 4)
    assert (driver.launches[-1].grid, driver.launches[-1].block) == ((2, 1, 1), (64, 1, 1))


def test_without_the_users_kernel_the_baseline_runs_or_the_call_is_refused(driver, copy):
    x, y = driver.numba_array(), driver.numba_array()
    tuned = copy.loaded(guards=(Disjoint(4, 11),))
    tuned[4, 64](x, y, 2.0, 3)
    tuned[4, 64](x, x, 2.0, 3)
    assert [launched.cubin for launched in driver.launches] == [copy.tuned.cubin, copy.baseline.cubin]
    with pytest.raises(
        Error, match=r"was tuned for .* float64, int64\), and is called with .* int64, int64\)"
    ):
        tuned[4, 64](x, y, 2, 3)
    with pytest.raises(Error, match="over 48 KB, which Numba cannot launch"):
        tuned[4, 64, 0, 50_000](x, y, 2.0, 3)


def test_an_attempt_launches_nothing_but_an_artifact(driver, copy):
    launcher = copy.compilation.frontend.launcher(
        replace(copy.interface, live=None), copy.interface.live.kernel
    )
    dispatcher = Dispatcher(
        launcher, copy.module, [replace(copy.tuned, guards=(Disjoint(4, 11),))], copy.baseline
    )
    x, config = driver.numba_array(), ((4, 1, 1), (64, 1, 1), 0, 0)
    assert "only if the arrays of parameters 4 and 11 do not overlap" in dispatcher.attempt(
        config, (x, x, 2.0, 3), {}
    )
    assert not driver.launches
    assert dispatcher.attempt(config, (x, driver.numba_array(), 2.0, 3), {}) is None
    assert len(driver.launches) == 1


def test_threads_keep_their_own_parameters(driver, copy):
    x, y, tuned = driver.numba_array(), driver.numba_array(), copy.loaded()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: tuned[n, 64](x, y, 2.0, n), range(1, 800)))
    assert sorted((each.grid[0], words(each)[-1]) for each in driver.launches) == [
        (n, n) for n in range(1, 800)
    ]


def test_declared_signatures_convert_only_as_numba_would(driver, monkeypatch):
    def declared(*signatures):
        fill = kernel("y[0] = value", "value, y")
        for signature in signatures:
            argtypes = (signature, cuda.float64[:])
            fill.add_overload(
                Subject(call(kernel("y[0] = value", "value, y"))(*argtypes)).interface.live.kernel, argtypes
            )
        fill.disable_compile()
        return fill, Subject(call(fill)[1, 1](np.float32(1), np.zeros(1)))

    y = driver.numba_array(1, "f8")
    fill, both = declared(cuda.float32, cuda.float64)
    fallen_back = originals(fill)
    both.kernel()[1, 1](0.1, y)
    assert (len(fallen_back), driver.launches) == (1, [])
    with pytest.raises(Error, match="was tuned for"):
        both.loaded()[1, 1](0.1, y)
    _, one = declared(cuda.float32)
    for tuned in (one.kernel(), one.loaded()):
        tuned[1, 1](0.1, y)
    assert [each.parameters[0] for each in driver.launches] == [struct.pack("f", 0.1)] * 2
    version_1 = one.loaded(without=["declared_signatures"])
    version_1[1, 1](np.float32(3), y)
    with pytest.raises(Error, match="was tuned for"):
        version_1[1, 1](0.1, y)


def test_a_users_kernel_that_was_compiled_with_another_global_is_not_replaced(driver):
    k, x = kernel("x[i] *= FACTOR"), driver.numba_array()
    fallen_back, subjects = originals(k), []
    for factor in (3, 5):
        k.py_func.__globals__["FACTOR"] = np.float32(factor)
        subjects.append(Subject(call(k)[1, 1](x)))
    tuned = subjects[1].kernel()
    for subject in reversed(subjects):  # as if Numba had compiled it
        library = SimpleNamespace(_cubin_cache={(9, 0, "a"): SimpleNamespace(code=subject.baseline.cubin)})
        k.overloads[(cuda.float32[::1],)] = SimpleNamespace(library=library, entry_point=None)
        tuned[1, 1](x)
    assert (len(driver.launches), len(fallen_back)) == (1, 1)
    assert "compiled with other globals" in caveat(subjects[1].interface, subjects[1].module, None)


def test_a_namedtuple_with_its_fields_in_another_order(driver):
    first, second = (namedtuple("Pair", fields) for fields in ("a b", "b a"))
    subject = Subject(call(kernel("x[0] = p.a", "x, p"))[1, 1](np.zeros(1, "f4"), first(1.0, 2.0)))
    subject.loaded()[1, 1](driver.numba_array(), first(1.0, 2.0))
    assert driver.launches[0].parameters[7:] == [struct.pack("d", 1), struct.pack("d", 2)]
    with pytest.raises(Error, match=r"is called with .*Pair\(b: float64, a: float64\)"):
        subject.loaded()[1, 1](driver.numba_array(), second(1.0, 2.0))


def test_the_address_of_a_global_array_is_not_trusted_after_loading(driver):
    reader = kernel("x[i] = TABLE[i]")
    reader.py_func.__globals__["TABLE"] = driver.numba_array(address=0x7F12_3400_0000)
    subject = Subject(call(reader)[1, 1](np.zeros(1, "f4")))
    subject.kernel()[1, 1](driver.numba_array())
    with pytest.raises(Error, match="address of a global device array"):
        subject.loaded()[1, 1](driver.numba_array())
    assert len(driver.launches) == 1


CPP = """struct Three { double v[3]; };
extern "C" __global__ void k(float* y, Three s, float a, int n) {
    __shared__ float tile[10240];
    tile[n] = a;
    __syncthreads();
    y[0] = tile[threadIdx.x] + s.v[n];
}"""
THREE = np.array([1.0, 2.0, -3.0]).view([("v", "3f8")])[0]


@pytest.fixture(scope="module")
def cpp():
    return Subject(CPP)


def test_cpp_arguments_streams_and_shared_memory(driver, cpp):
    tuned, y = cpp.kernel(), driver.array(stream=77)
    tuned((2,), (32,), (y, THREE, 1e300, -5), stream=SimpleNamespace(ptr=77))
    assert driver.launches[0].parameters[1:] == [
        THREE.tobytes(),
        struct.pack("f", np.inf),
        struct.pack("i", -5),
    ]
    assert (driver.launches[0].stream, driver.synchronised, driver.attributes) == (77, [], {})
    tuned[2, 32, 5, 16384](y, THREE, 2, 0)
    assert driver.launches[1].parameters[2] == struct.pack("f", 2)
    assert (driver.synchronised, driver.attributes) == ([77], {"MAX_DYNAMIC_SHARED_SIZE_BYTES": 16384})
    for array, reason in ((np.zeros(4, "f4"), "on the host"), (driver.array(mask=y), "has a mask")):
        with pytest.raises(Error, match=reason):
            tuned[2, 32, 5](array, THREE, 2, 0)


def test_an_artifact_is_launched_as_it_says(driver, cpp):
    asked, instead = Launch((8, 1, 1), (16, 1, 1)), Launch((2, 1, 1), (64, 1, 1), 128)
    tuned = cpp.kernel(relaunch=Relaunch(asked, instead))
    for grid in (8, 9):
        tuned[grid, 16, 5](driver.array(), THREE, 2, 0)
    assert [each[:1] + each[2:5] for each in driver.launches] == [
        (cpp.tuned.cubin, (2, 1, 1), (64, 1, 1), 128),
        (cpp.baseline.cubin, (9, 1, 1), (16, 1, 1), 0),
    ]
    longer = Subject(CPP.replace("int n", "int n, int nx, int ny, int nz")).baseline
    cpp.kernel(cubin=longer.cubin, reshape=Reshape((64, 2, 1), (1, 0, 2)))[(3, 5), (2, 20), 5](
        None, THREE, 2, 0
    )
    assert (driver.launches[-1].grid, words(driver.launches[-1])[4:]) == ((2, 3, 1), [6, 100, 1])


def test_the_gpu_that_holds_the_arrays_launches(monkeypatch, cpp):
    driver = StandInDriver(monkeypatch, gpus=[(9, 0), (9, 0), (8, 6)])
    tuned = cpp.kernel()
    for gpu in (1, 0, 1):
        tuned[1, 1](driver.array(gpu=gpu), THREE, 2, 0)
    assert [each.device for each in driver.launches] == [1, 0, 1]
    assert driver.cuCtxGetDevice()[1] == 1
    with pytest.raises(Error, match="is for sm_90, and the GPU is sm_86"):
        tuned[1, 1](driver.array(gpu=2), THREE, 2, 0)


def with_variables(body):
    declarations = "__constant__ float c[4]; __device__ int count; __device__ int unused;"
    return Subject(
        f'{declarations} extern "C" __global__ void k(float* y) {{ {body} printf("%f", sinf(*y)); }}'
    )


def as_cupys(subject, addresses):
    own = SimpleNamespace(kernel=SimpleNamespace(module=SimpleNamespace(get_global_var=addresses.get)))
    details = {**subject.interface.details, "host_sets_variables": True}
    interface = subject.interface = replace(subject.interface, details=details, live=Live(own, True))
    return Dispatcher(
        subject.compilation.frontend.launcher(interface), subject.module, [subject.tuned], subject.baseline
    )


def test_variables_that_are_read_are_copied_at_each_launch(driver):
    subject, own = with_variables("*y = c[count];"), {"c": driver.allocate(), "count": driver.allocate()}
    driver.variables = {"c": (100, 16), "count": (200, 4)}
    subject.kernel()[1, 1, 5](driver.array())  # no program can reach the variables of a string of source
    assert not driver.copies
    dispatcher = as_cupys(subject, own)
    for _ in range(2):
        assert dispatcher.attempt((1, 1, 5), [driver.array()], {}) is None
    assert sorted(driver.copies) == [(100, own["c"], 16, 5)] * 2 + [(200, own["count"], 4, 5)] * 2
    assert "points into" in dispatcher.attempt((1, 1, 5), [Array(own["c"], (4,), "f4")], {})
    for without in ((), ["host_sets_variables"]):
        with pytest.raises(Error, match="which the host may have set"):
            subject.loaded(without)[1, 1, 5](driver.array())


def test_variables_that_are_written_stay_in_one_module(driver):
    subject = with_variables("*y = atomicAdd(&count, 1);")
    subject.kernel()[1, 1, 5](driver.array())
    assert [each.cubin for each in driver.launches] == [subject.baseline.cubin]
    assert "may write its module's variable count" in as_cupys(subject, {}).attempt(
        (1, 1, 5), [driver.array()], {}
    )
    with pytest.raises(Error, match="may write"):
        subject.loaded()[1, 1, 5](driver.array())


TRITON = """
import triton, triton.language as tl

def step(amount):
    @triton.jit
    def bump(v):
        return v + amount
    return bump

@triton.jit
def times(x, a, n, BUMP: tl.constexpr, FACTOR: tl.constexpr = 2):
    at = x + tl.arange(0, 128) + n
    tl.store(at, BUMP(tl.load(at) * FACTOR * a))
"""


def test_triton_is_keyed_as_it_keys_itself(driver):
    tl = pytest.importorskip("triton.language")
    cell, x = run_cell(TRITON), driver.array()
    times, one, two, fallen_back = (
        cell["times"],
        cell["step"](tl.constexpr(1)),
        cell["step"](tl.constexpr(2)),
        [],
    )
    times.run = lambda *args, **kwargs: fallen_back.append(args)
    subject = Subject(call(times)[(1,)](x, 2.0, 32, one, FACTOR=5))
    live, loaded = subject.kernel(), subject.loaded()
    for tuned in (live, loaded):
        tuned[(3,)](x, 1e300, 64, one, 5)
        tuned[(0,)](x, 2.0, 64, BUMP=one, FACTOR=5)
    assert [each.parameters[1:3] for each in driver.launches] == [
        [struct.pack("f", np.inf), struct.pack("i", 64)]
    ] * 2
    others = [
        ((x, 2.0, 32, one), {}),
        ((x, 2.0, 32, one, 5.0), {}),
        ((x, 2.0, 32, two, 5), {}),
        ((x, 2, 32, one, 5), {}),
        ((x, 2.0, 33, one, 5), {}),
        ((x, 2.0, 2**32, one, 5), {}),
        ((driver.array(dtype="i4"), 2.0, 32, one, 5), {}),
        ((x, 2.0, 32, one, 5), {"enable_fp_fusion": False}),
    ]
    for args, kwargs in others:
        live[(1,)](*args, **kwargs)
        with pytest.raises(Error, match="was tuned for"):
            loaded[(1,)](*args, **kwargs)
    assert (len(driver.launches), len(fallen_back)) == (2, len(others))
    hooked = []
    times.add_pre_run_hook(lambda *args, **kwargs: hooked.append(len(driver.launches)))
    live[lambda named: (named["n"] // 16,)](x, 2.0, 64, one, FACTOR=5)
    assert (hooked, driver.launches[-1].grid) == ([2], (4, 1, 1))


def test_an_option_replaces_only_the_constant_that_the_tuned_call_gave(driver):
    tl = pytest.importorskip("triton.language")
    cell, x, fallen_back = run_cell(TRITON), driver.array(), []
    times, one = cell["times"], cell["step"](tl.constexpr(1))
    times.run = lambda *args, **kwargs: fallen_back.append(args[2:])
    tuned = Subject(call(times)[(1,)](x, 2.0, 32, one, 3), config={"FACTOR": 5}).kernel()
    for n, factor in ((32, 3), (32, 5), (32, 7), (33, 3)):
        tuned[(1,)](x, 2.0, n, one, factor)
    assert (len(driver.launches), fallen_back) == (2, [(32, one, 7), (33, one, 5)])


def test_a_launch_that_the_driver_refuses_goes_to_the_users_kernel(driver, copy):
    fallen_back = originals(copy.interface.live.dispatcher)
    driver.cuLaunchKernel = lambda *arguments: (FAILED,)
    copy.kernel()[4, 64](driver.numba_array(), driver.numba_array(), 2.5, 3)
    assert len(fallen_back) == 1
