"""Captures of programs whose libraries look for a GPU, on a machine that has none or hides it."""

import numpy as np
import pytest

from codediff import call, capture, code_diff, code_for, cuda_stats, tune
from tests.programs.test_capture import python
from tests.programs.test_capture_compilers import DEVICE, TRITON
from tests.support.cells import run_cell

pytestmark = pytest.mark.filterwarnings("ignore:Host array used")
LIBRARY = {
    "__init__.py": "from .solver import Solver, solve\nprint('imported')\n",
    "settings.py": "STEPS = 1\n",
    "devices.py": "from numba import cuda\n"
    "def _find():\n    return 'cuda' if cuda.is_available() else 'cpu'\n"
    "DEVICE = _find()\n",
    "solver.py": """
from numba import cuda
from . import settings
from .devices import DEVICE
BLOCK = 32
class Solver:
    def run(self, x):
        assert isinstance(self, Solver)
        return scale[1, BLOCK](x) if DEVICE == "cuda" else "on the CPU"
if DEVICE == "cuda":
    @cuda.jit
    def scale(x):
        x[0] *= 3
    def solve(x):
        for _ in range(settings.STEPS):
            scale[1, 32](x)
else:
    def solve(x):
        return "on the CPU"
""",
}


@pytest.fixture
def without_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for package in ("early", "late", "once"):
        (tmp_path / package).mkdir()
        for name, text in LIBRARY.items():
            (tmp_path / package / name).write_text(text)
    with (tmp_path / "once" / "__init__.py").open("a") as file:
        file.write("import sys\nassert not hasattr(sys, 'once'), 'registered twice'\nsys.once = True\n")
    start = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import numpy as np\n"
    return lambda source: python(f"{start}if True:{source}")


def test_libraries_see_a_gpu_inside_a_capture_and_none_outside(without_gpu):
    printed = without_gpu("""
        import early, once
        from early import solve
        import codediff
        x, solver = np.ones(4), early.Solver()
        early.settings.STEPS, early.solver.BLOCK = 3, 64
        for _ in range(2):
            with codediff.capture() as run:
                solve(x)
            with codediff.capture() as method:
                solver.run(x)
            with codediff.capture() as inside:
                from late import solve as late_solve
                late_solve(x)
            assert (run["scale"].launches, inside["scale"].launches) == (3, 1)
            assert solve(x) == solver.run(x) == late_solve(x) == "on the CPU"
        assert codediff.cuda_stats(method[0]).occupancy.block == 64
        assert "DMUL" in str(codediff.code_for(inside[0], "sass"))
        with codediff.capture() as run:
            once.solve(x)
        text = " ".join(str(run).split())
        assert "once looked for a GPU" in text and "registered twice" in text and "import it inside" in text
    """)
    assert printed.count("imported") == 3


def test_stumpy_imported_before_a_capture(without_gpu):
    listing = without_gpu("""
        import stumpy
        import codediff, pytest
        series = np.random.default_rng(0).random(300)
        with codediff.capture() as run:
            stumpy.gpu_stump(series, 20)
        kernel = run["_compute_and_update_PI_kernel"]
        assert kernel.launches == 281 and kernel.source.file.endswith("gpu_stump.py")
        with pytest.raises(Exception, match="only inside a capture"):
            stumpy.gpu_stump(series, 20)
        print(codediff.code_for(kernel, "sass"))
    """)
    assert "DFMA" in listing


def test_cupys_arrays_are_made_copied_and_given_to_kernels(without_gpu):
    pytest.importorskip("cupy")
    without_gpu("""
        import codediff, cupy, pytest
        from numba import cuda
        @cuda.jit
        def k(x):
            x[cuda.grid(1)] += 1
        squares = cupy.ElementwiseKernel("T x", "T z", "z = x * x", "squares")
        with codediff.capture() as run:
            x = cupy.asarray(np.arange(6, dtype="f4"))
            with cupy.cuda.Device(0), cupy.cuda.Stream(non_blocking=True) as stream:
                k[1, 6](x), k[1, 3](x[::2]), k[1, 2](cupy.random.rand(2, dtype="f4"))
                stream.synchronize()
            y = x.reshape(2, 3).T.copy()
            y[0] = cupy.ones(2) + cupy.zeros(2) + cupy.full(2, 7) + cupy.arange(2)
            assert y.get().tolist() == [[8, 9], [1, 4], [2, 5]] and float(x.sum()) == 15
            assert squares(y).shape == (3, 2) and cupy.asarray(x) is x and cupy.is_available()
        assert [(one.signature, one.launches) for one in run] == [
            ("float32[::1]", 2), ("float32[:]", 1), ("float32[:, :]", 1)
        ]
        assert [(one.direction[0], one.bytes) for one in run.transfers] == [("h", 24), ("d", 24), ("d", 4)]
        assert "FMUL" in str(codediff.code_for(run["squares"], "sass"))
        with pytest.raises(Exception, match="needs more of one than a capture"), codediff.capture():
            cupy.cuda.runtime.malloc(8)
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            cupy.zeros(3)
    """)


def test_subclasses_of_tritons_autotuner():
    torch, cell = pytest.importorskip("torch"), run_cell(TRITON)

    class Logging(type(cell["tuned"])):
        def run(self, *args, **kwargs):
            return super().run(*args, **kwargs)

    class Own(type(cell["tuned"])):
        def run(self, *args, **kwargs):
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            best = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
            return self.fn.run(*args, **kwargs, **best.all_kwargs())

    x = torch.ones(1024, device=DEVICE)
    for kind in (Logging, Own):
        k = kind(cell["double"], cell["double"].arg_names, cell["configs"], ["n"], None, None)
        with capture() as run:
            k[(8,)](x, x, 1024)
        assert [(one.name, one.launches) for one in run] == [("double", 1)]
    assert code_diff(call(k)[(8,)](x, x, 1024), call(cell["tuned"])[(8,)](x, x, 1024)).identical


def test_a_kernel_that_reads_the_launch_config_is_compiled_for_each_launch():
    k = run_cell("""
        from numba.cuda import launchconfig
        from numba.cuda.extending import intrinsic

        @intrinsic
        def threads(_):
            def generate(context, *_):
                config = launchconfig.ensure_current_launch_config()
                config.dispatcher.mark_launch_config_sensitive()
                return context.get_constant(int32, config.blockdim[0])
            return int32(), generate

        @cuda.jit
        def k(x):
            x[cuda.grid(1)] = threads()
    """)["k"]
    x = np.zeros(160, np.int32)
    with capture() as run:
        k[1, 96](x), k[1, 160](x)
    for captured, threads in zip(run, (96, 160), strict=True):
        for target in (captured, call(k)[1, threads](x)):
            listing = str(code_for(target, "ptx"))
            assert f", {threads};" in listing and "older compile" not in str(cuda_stats(target))
    tuning = tune(call(k)[1, 96](x), objective="spills", budget=0, search_space=False, confirm=False)
    assert "the block 96" in str(*tuning._state.baseline.build.guards)
