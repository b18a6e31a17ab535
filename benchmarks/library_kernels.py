"""Calls of kernels from libraries on PyPI, each with its library's block shape and generated data.

The kernels are not in this repository: docs/benchmarks.md says how to fetch them. Each suite is as CASES in
examples/everyday_kernels.py.
"""

import numpy as np

from benchmarks.library_loading import library_kernel

MILLION = 2**20
LIBRARIES, MORE_LIBRARIES, LARGE = {}, {}, {}


def case(suite, module, name, grid, block):
    def add(arguments):
        suite[arguments.__name__] = lambda: (
            library_kernel(module, name),
            grid,
            block,
            arguments(np.random.default_rng(0)),
        )

    return add


def floats(rng, *shape):
    return rng.random(shape, np.float32)


@case(LIBRARIES, "datashader.transfer_functions._cuda_utils", "interp2d_kernel", (64, 64), (32, 32))
def interpolation(rng):
    x, knots = rng.random((2048, 2048)), np.sort(rng.random(256))
    return x, knots, rng.random(256), 0.0, 1.0, np.zeros_like(x)


@case(LIBRARIES, "diffct.kernels.fan_beam", "_fan_2d_forward_kernel", (45, 48), (16, 16))
def fan_beam(rng):
    size, views, cells = 512, 720, 768
    angles = np.linspace(0, 2 * np.pi, views, endpoint=False)
    outwards = np.stack([np.cos(angles), np.sin(angles)], 1).astype("f4")
    along, one, centre = outwards[:, ::-1] * np.float32([-1, 1]), np.float32(1), np.float32(size / 2)
    image, sinogram = floats(rng, size, size), np.zeros((views, cells), "f4")
    geometry = one, outwards * 800, outwards * -400, along, centre, centre, one, np.zeros((0, 0, 2), "f4")
    return image, size, size, sinogram, views, cells, *geometry


@case(LIBRARIES, "fast_select.ReliefF", "_compute_dist_matrix_gpu_kernel", 512, 64)
def distances(rng):
    return floats(rng, 512, 256), rng.random(256) < 0.5, np.zeros((512, 512), "f4")


@case(LIBRARIES, "fast_select.ReliefF", "_select_relieff_neighbors_gpu_kernel", 32, 64)
def neighbours(rng):
    labels, nearest = rng.integers(2, size=2048, dtype="i4"), np.zeros((2048, 2, 10), "f4")
    return floats(rng, 2048, 2048), labels, 10, nearest, nearest.astype("i4")


@case(LIBRARIES, "pylops.signalprocessing._fourierradon2d_cuda", "_radon_inner_2d_kernel", (16, 16), (32, 32))
def radon(rng):
    x, y = floats(rng, 256, 513).astype("c8"), np.zeros((512, 513), "c8")
    return x, y, floats(rng, 513), floats(rng, 256), floats(rng, 512), 0, 511, 256, 512


@case(LIBRARIES, "pylops.waveeqprocessing._kirchhoff_cuda", "_travsrcrec_kirch_matvec_cuda", (8, 8), (16, 16))
def kirchhoff(rng):
    ends, points, samples = 128, 2000, 600
    traces, times = np.zeros((ends * ends, samples), "f4"), floats(rng, 2, points, ends)
    return floats(rng, points), traces, ends, ends, samples, points, 0.004, *times


@case(LIBRARIES, "pyproximal.proximal._Simplex_cuda", "simplex_jit_cuda", 256, 32)
def simplex(rng):
    x = rng.random((8192, 32))
    return x, np.ones(32), 1.0, 0.0, 1e9, 100, 1e-8, 1e-8, np.zeros_like(x)


@case(LIBRARIES, "sgkit.distance.metrics", "correlation_map_kernel", (16, 16), (32, 32))
def correlation(rng):
    return *floats(rng, 2, 512, 256), np.zeros((512, 512, 6), "f4")


@case(LIBRARIES, "simba.data_processors.cuda.geometry", "_cuda_is_inside_polygon", 1024, 1024)
def polygon(rng):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    corners = (500 + 400 * np.stack([np.cos(angles), np.sin(angles)], 1)).astype("i4")
    return rng.integers(1000, size=(MILLION, 2), dtype="i4"), corners, np.zeros(MILLION, "i1")


@case(LIBRARIES, "simba.data_processors.cuda.statistics", "_sliding_pearsons_kernel", (2048, 3), (128, 1))
def pearson(rng):
    return *floats(rng, 2, MILLION // 4), np.int32([15, 30, 60]), np.full((MILLION // 4, 3), -1, "f4")


@case(MORE_LIBRARIES, "abtem.core._cuda", "_interpolate_radial_functions", (512, 20), (1, 256))
def potentials(rng):
    disk = np.argwhere(np.hypot(*np.mgrid[-40:41, -40:41]) <= 40).astype("i4") - 40
    atoms, counts = floats(rng, 512, 2) * 51, np.full(512, len(disk), "i4")
    radii, sampling = np.geomspace(0.02, 2, 100, dtype="f4"), np.float32([0.05, 0.05])
    step = float(np.log(100) / 99)
    return np.zeros((1024, 1024), "f4"), atoms, disk, counts, sampling, radii, *floats(rng, 2, 512, 100), step


@case(MORE_LIBRARIES, "hepaccelerate.backend_cuda", "fill_histogram", 64, 256)
def weighted_bins(rng):
    return *floats(rng, 2, 4 * MILLION), np.linspace(0, 1, 101, dtype="f4"), *np.zeros((2, 64, 100), "f4")


@case(
    MORE_LIBRARIES,
    "nemo.collections.asr.parts.numba.spec_augment.spec_aug_numba",
    "spec_augment_kernel",
    (80, 1000),
    32,
)
def spec_augment(rng):
    bands = rng.integers(53, size=(32, 2)), rng.integers(27, size=(32, 2))
    spans = rng.integers(950, size=(32, 10)), rng.integers(50, size=(32, 10))
    return floats(rng, 32, 80, 1000), rng.integers(500, 1000, 32), *bands, *spans, 0.0


@case(MORE_LIBRARIES, "paicos.trees.bvh_gpu", "generateHierarchy", MILLION // 32, 32)
def hierarchy(rng):
    keys = np.sort(rng.integers(2**63, size=MILLION, dtype="u8"))
    return keys, np.full((MILLION - 1, 2), -1), np.full(2 * MILLION - 1, -1)


@case(MORE_LIBRARIES, "pysdtw.sdtw_cuda", "compute_softdtw_cuda", 128, 256)
def soft_dtw(rng):
    costs = np.full((128, 258, 258), np.inf, "f4")
    costs[:, 0, 0] = 0
    return floats(rng, 128, 256, 256), 1.0, 0.0, np.full((128, 2), 256), 1, 511, costs


@case(
    MORE_LIBRARIES,
    "warprnnt_numba.rnnt_loss.utils.cuda_utils.gpu_rnnt_kernel",
    "compute_grad_kernel",
    4 * 100 * 20,
    256,
)
def rnnt_gradient(rng):
    batch, frames, words, alphabet = 4, 100, 20, 1024
    logits, cells = floats(rng, batch * frames * words * alphabet), -floats(rng, 3, batch * frames * words)
    lengths, labels = (np.full(batch, frames), np.full(batch, words - 1)), rng.integers(1, alphabet, (4, 19))
    sizes = batch, frames, words, alphabet
    return np.zeros_like(logits), logits, *cells, floats(rng, batch), *lengths, labels, *sizes, 0, 0.0, -1.0


@case(LARGE, "mmdet3d.evaluation.functional.kitti_utils.rotate_iou", "rotate_iou_kernel_eval", (8, 8), 64)
def rotated_boxes(rng):
    return 512, 512, *(1 + 3 * floats(rng, 2, 5 * 512)), np.zeros(512 * 512, "f4"), np.int32(-1)


@case(LARGE, "clifford.tools.g3c.cuda", "line_set_cost_kernel", (16, 16), (16, 16))
def line_costs(rng):
    return *(rng.random((2, 256, 32)) / 10), np.zeros((256, 256))
