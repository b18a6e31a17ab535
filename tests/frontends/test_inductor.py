"""PyTorch Inductor's kernels, through its real autotuner and Triton."""

import pytest

from codediff import Error, bench, call, code_diff, code_for, cuda_stats, tune
from codediff.toolchain.cubin import Cubin
from tests.support import generated_kernels as kernels
from tests.support.stand_in_driver import StandInDriver

torch = pytest.importorskip("torch")


def test_a_compiled_function_or_module_says_how_to_capture_it():
    for target in (torch.compile(lambda x: x.sin()), torch.compile(torch.nn.ReLU())):
        with pytest.raises(Error, match="cuda_capture"):
            code_for(call(target)(torch.ones(4)))


def test_the_config_is_shown_and_can_be_chosen():
    job = kernels.inductor()
    first, second = (f"XBLOCK={config.kwargs['XBLOCK']}," for config in job.function.configs[:2])
    assert first in code_for(job).notes[0]
    assert "not autotuned yet" in code_for(job).notes[0]
    assert second in code_for(job, config=1).notes[0]
    assert code_diff(job, call(job.function.run)(*job.args, stream=0)).identical
    assert cuda_stats(job.function, config={"XBLOCK": 128}).widths["global"].keys() == {"32"}
    with pytest.raises(Error, match="no YBLOCK"):
        code_for(job, config={"YBLOCK": 2})


def test_a_tuned_kernel_takes_its_grid_from_each_call(monkeypatch):
    job = kernels.inductor()
    tuned, block = kernels.own_binary(job), job.function.configs[0].kwargs["XBLOCK"]
    driver = StandInDriver(monkeypatch)
    tuned.run(driver.array(), driver.array(), 4 * block, stream=7)
    (launched,) = driver.launches
    assert (launched.grid, launched.stream) == ((4, 1, 1), 7)
    assert int.from_bytes(launched.parameters[2], "little") == 4 * block


@pytest.mark.gpu
def test_generated_kernels_are_what_inductor_launches(monkeypatch, tmp_path):
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setattr("torch._inductor.config.compile_threads", 1)
    real, jobs = CachingAutotuner.run, []

    def run(kernel, *args, **kwargs):
        jobs.append(call(kernel)(*args))
        return real(kernel, *args, **kwargs)

    x = torch.rand(512, 1000, device="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(CachingAutotuner, "run", run)
        torch.compile(lambda x: (x @ x.T).softmax(1).sum(0) * x[:, 0].sin())(x)
    binaries = {
        folder.name: next(folder.glob("*.cubin"), None)
        for folder in (tmp_path / "TRITON_CACHE_DIR").iterdir()
    }
    assert len(jobs) >= 2
    for job in jobs:
        ran = Cubin(binaries[job.function.launchers[0].cache_hash].read_bytes())
        assert Cubin(code_for(job)._compilation.build().cubin).code_digest() == ran.code_digest()
        assert bench(job).time > 0
    job = jobs[-1]
    assert tune(job, "time", 4, search_space=False).verdict in ("same", "faster")
    ours, theirs = ([v.clone() if torch.is_tensor(v) else v for v in job.args] for _ in range(2))
    kernels.own_binary(job).run(*ours, stream=0)
    job.function.run(*theirs, stream=0)
    assert all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True) if torch.is_tensor(a))
