"""On a GPU: the search above ptxas, from the call to the launch of its winner."""

import numpy as np
import pytest
from numba import cuda

from codediff import call, load, tune
from examples import everyday_kernels
from examples.everyday_kernels import noise, zeros
from tests.support.cells import run_cell

pytestmark = pytest.mark.gpu


def outputs(kernel, grid, block, *arguments):
    copies = [cuda.to_device(value) if isinstance(value, np.ndarray) else value for value in arguments]
    kernel[grid, block](*copies)
    return copies[-1].copy_to_host()


def test_another_block_wins_and_runs_the_threads_that_were_asked_for(tmp_path):
    jacobi, grid, block, arguments = everyday_kernels.CASES["jacobi"]()
    tuning = tune(call(jacobi)[grid, block](*arguments), "time", 16, search_space=False)
    assert tuning.verdict == "faster" and tuning.best.launch != tuning.baseline.launch
    loaded, other = load(tuning.save(tmp_path / "t.tuning")), (noise(333, 201), zeros(333, 201))
    for launch in (((21, 13), block), ((5, 3), block), ((9, 70), (32, 2))):
        for tuned in (tuning.kernel, loaded.kernel):
            np.testing.assert_array_equal(outputs(tuned, *launch, *other), outputs(jacobi, *launch, *other))


def test_float32_is_faster_and_its_error_is_stated():
    price, grid, block, arguments = everyday_kernels.CASES["option_price"]()
    job = call(price)[grid, block](*arguments)
    tuning = tune(job, "time", 6, search_space=False, inexact=True, atol=1e-5)
    assert (tuning.verdict, "float32" in tuning.best.edits) == ("faster", True)
    gap = np.abs(
        outputs(tuning.kernel, grid, block, *arguments) - outputs(price, grid, block, *arguments)
    ).max()
    assert 0 < tuning.error[0] == pytest.approx(gap, rel=1e-3)
    assert "largest error seen" in str(tuning)


SOURCES = {
    "numba": """
        EACH, ADD = 1, 1

        @cuda.jit
        def k(x, y):
            for j in range(EACH):
                i = cuda.grid(1) + j * cuda.gridsize(1)
                y[i] = x[i] + float32(ADD)
    """,
    "c++": """
        #define EACH 1
        #define ADD 1
        extern "C" __global__ void k(const float* x, float* y) {
          for (int j = 0; j < EACH; j++) { int i = (blockIdx.x + j * gridDim.x) * 32 + threadIdx.x; y[i] = x[i] + ADD; }
        }
    """,
}


@pytest.mark.parametrize("language", SOURCES)
def test_the_users_constants_win_unless_they_change_the_result(language):
    k = run_cell(SOURCES[language])["k"] if language == "numba" else SOURCES[language]
    x, blocks = noise(1 << 22), 1 << 17
    tuning = tune(
        call(k)[blocks, 32](x, zeros(x.size)),
        "time",
        8,
        search_space=False,
        parameters={"EACH": [1, 8], "ADD": [1, 2]},
        launch=lambda EACH: (blocks // EACH, 32),
    )
    assert {trial.status for trial in tuning.trials if trial.parameters.get("ADD") == 2} == {"rejected"}
    assert (tuning.verdict, tuning.best.parameters) == ("faster", {"ADD": 1, "EACH": 8})
    np.testing.assert_array_equal(outputs(tuning.kernel, blocks, 32, x, zeros(x.size)), x + 1)
    few = outputs(tuning.kernel, 3, 32, x, zeros(x.size))
    np.testing.assert_array_equal(few, np.where(np.arange(x.size) < 96, x + 1, 0))
