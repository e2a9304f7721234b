"""Built kernels take any GPU array, and refuse arguments that they would misread."""

import numpy as np
import pytest

import ferrum_numba as fn

SOURCE = """\ufeff
#include <cmath>
#include <cuda_fp16.h>
#include <stdint.h>
#include <type_traits>

struct Range { int32_t first; double last; };

extern "C" __global__ void sum(float* y, bool b, float f, int8_t c, double d, __half h, Range r,
                               uint64_t u) {
    *y = b + f + c + d + __half2float(h) + r.first + r.last + (u >> 62) + fminf(1.0f, INFINITY);
}

extern "C" __global__ void places(int* y) {
    extern __shared__ int held[];
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    held[15000 + thread] = threadIdx.y + 10 * blockIdx.y + 100 * blockIdx.z;
    __syncthreads();
    y[block * 24 + thread] = held[15000 + 23 - thread];
}

namespace maths {
template <class T> __global__ void scale(T* x, T factor) {
    static_assert(std::is_floating_point<T>::value, "floats only");
    x[threadIdx.x] *= factor;
}
__global__ void negate(float* x) { x[threadIdx.x] = -x[threadIdx.x]; }
}
"""


@pytest.fixture(scope="module")
def kernels(gpu, tmp_path_factory):
    from numba import cuda

    @cuda.jit
    def axpy(flag, alpha, x, y):
        i, j = cuda.grid(2)
        if flag and i < y.shape[0] and j < y.shape[1]:
            y[i, j] += (alpha * x[i, j]).real

    folder = tmp_path_factory.mktemp("kernels")
    (folder / "all.cu").write_text(SOURCE, "utf-8", newline="\r\n")
    builder = fn.forge.KernelBuilder(folder, output=gpu.driver.image_format, workers=1)
    builder.add(axpy, "void(boolean, complex64, float32[:, :], float32[:, ::1])")
    builder.add_sources(folder, templates=["maths::scale<float>", "maths::scale<double>"]).build()
    return fn.forge.load(folder)


def test_names(kernels):
    assert isinstance(kernels, fn.forge.Kernels)
    assert isinstance(kernels["all:sum"], fn.forge.Kernel)
    assert sorted(kernels) == [
        "axpy", "maths::negate", "maths::scale<double>", "maths::scale<float>", "places", "sum",
    ]  # fmt: skip


def test_a_python_kernel_on_strided_arrays(kernels, gpu):
    x = np.arange(35, dtype=np.float32).reshape(7, 5)
    y = fn.ones((5, 7), np.float32, device=gpu)
    kernels["axpy"][(2, 4), (4, 2)](True, 2 + 1j, fn.asarray(x, device=gpu)[::-1].T, y)
    np.testing.assert_array_equal(y.numpy(), 1 + 2 * x[::-1].T)


def test_numbers_become_the_parameters_types(kernels, gpu):
    y = fn.empty(1, np.float32, device=gpu)
    record = np.array((-20, 0.25), np.dtype("i4,f8", align=True))[()]
    kernels["sum"][1, 1](y, True, 2, -4, np.float32(8), np.float16(0.5), record, 2**64 - 1)
    assert y.item() == 1 + 2 - 4 + 8 + 0.5 - 20 + 0.25 + 3 + 1


def test_three_dimensions_and_much_shared_memory(kernels, gpu):
    y = fn.empty((3, 2, 5, 2, 3, 4), np.int32, device=gpu)
    kernels["places"][(5, 2, 3), (4, 3, 2)](y, shared_bytes=61000)
    z, row, _, _, thread_row, _ = np.indices(y.shape)
    np.testing.assert_array_equal(y.numpy(), 2 - thread_row + 10 * row + 100 * z)
    kernels["places"][0, 24](y)


def test_streams_and_graphs(kernels, gpu):
    def step(x):
        y = x + 1
        kernels["maths::scale<double>"][1, 4](y, 3)
        return y + 1

    x = fn.arange(4.0, device=gpu)
    with fn.cuda.Stream(gpu):
        assert step(x).tolist() == [4, 7, 10, 13]
    assert fn.capture(step, x)(x + 1).tolist() == [7, 10, 13, 16]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_other_libraries_arrays(kernels, library):
    module = pytest.importorskip(library)
    x = module.from_dlpack(fn.ones(4, np.float32, device="cuda"))
    kernels["maths::negate"][1, 4](x)
    assert x.tolist() == [-1] * 4


def test_another_architecture_is_refused(builder, write, gpu):
    source = write("a.cu", "__global__ void a(int* x) {}")
    other = 100 if gpu.limits.capability != 100 else 90
    kernel = builder(target=other).add_sources(source).build()["a"]
    with pytest.raises(fn.DeviceError, match=f"build it with target={gpu.limits.capability}"):
        kernel[1, 1](fn.empty(1, device=gpu))


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda k, x: k["axpy"][1, 1](1, 1, x), TypeError, "takes 4 arguments"),
        (lambda k, x: k["axpy"][1, 1](1, 1, x.view("i4"), x), TypeError, "2 of axpy: has dtype"),
        (lambda k, x: k["axpy"][1, 1](1, 1, x[0], x), TypeError, "1 axes"),
        (lambda k, x: k["axpy"][1, 1](1, 1, x, x.T), ValueError, "contiguous"),
        (lambda k, x: k["axpy"][1, 1](1, x, x, x), TypeError, "takes a number"),
        (lambda k, x: k["axpy"][1, 1](1, 1, 1, x), TypeError, "takes an array"),
        (lambda k, x: k["axpy"][1, 1](1, 1, x.numpy(), x), ValueError, "cpu, cuda:0"),
        (lambda k, x: k["places"][1, 1](x.numpy()), ValueError, "fn.asarray"),
        (lambda k, x: k["places"][1, 1](x[:, ::2]), ValueError, "contiguous"),
        (lambda k, x: k["places"][1, 1](1.5), TypeError, "integer"),
        (lambda k, x: k["places"][1, 1](x, shared_bytes=2**20), ValueError, "shared_bytes"),
        (lambda k, x: k["places"][1, (64, 64)], ValueError, "threads"),
        (lambda k, x: k["places"][(1, 70000), 1], ValueError, "blocks"),
        (lambda k, x: k["places"][1], TypeError, r"places\[blocks, threads\]"),
        (lambda k, x: k["sum"][1, 1](x, 1, 1, 300, 1, 1, 1, 1), OverflowError, "argument 3"),
        (lambda k, x: k["sum"][1, 1](x, 1, 1, 1, 1, 0.5, 1, 1), TypeError, "scalar or record of 2"),
    ],
)
def test_mistakes(call, exception, message, kernels, gpu):
    with pytest.raises(exception, match=message):
        call(kernels, fn.empty((3, 4), np.float32, device=gpu))
