// NVRTC has no C or C++ library headers. Each that device code commonly includes leads here.
#pragma once
#include <cuda/std/cfloat>
#include <cuda/std/climits>
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
namespace std { using namespace ::cuda::std; }
#ifndef INFINITY
#define INFINITY (::cuda::std::numeric_limits<float>::infinity())
#define NAN (::cuda::std::numeric_limits<float>::quiet_NaN())
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
