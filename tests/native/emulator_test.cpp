// The emulator has to find what it claims to find.
#include <algorithm>
#include <numeric>

#include "kernels/cuda/quad.h"
#include "kernels/cuda/queue.h"
#include "support.h"

namespace coppice::test {
namespace {

using Kernel = void (*)(float*);

// What two blocks of 64 threads leave in 128 floats.
std::vector<float> run_kernel(Kernel kernel, size_t shared_bytes = 256) {
  const cuda::Queue queue;
  const Buffer out = cuda::allocate_device(128 * sizeof(float));
  cuda::launch(queue.stream(), {"test", dim3(2), 64, shared_bytes}, kernel, static_cast<float*>(out.get()));
  std::vector<float> values(128);
  queue.download_all(static_cast<float*>(out.get()), std::span(values));
  return values;
}

bool has_nan(const std::vector<float>& values) {
  return std::ranges::any_of(values, [](float value) { return std::isnan(value); });
}

template <bool WithBarrier>
void reverse_kernel(float* out) {
  auto* const shared = cuda::shared_memory<float>();
  shared[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (WithBarrier) __syncthreads();
  out[cuda::grid_thread()] = shared[63 - threadIdx.x];
}

template <bool WithWait>
void copy_kernel(float* out) {
  float* const own = out + cuda::grid_thread() / 4 * 4;
  std::fill_n(own, 4, 1);
  float* const shared = cuda::shared_memory<float>() + size_t{4} * threadIdx.x;
  cuda::copy_async(shared, own);
  if (WithWait) cuda::wait_for_copies();
  std::copy_n(shared, 4, own);
  cuda::wait_for_copies();
}

TEST_CASE("the emulator shows a missing barrier or wait, and memory never written, as NaN") {
  CHECK(run_kernel(reverse_kernel<true>)[65] == 62);
  CHECK_FALSE(has_nan(run_kernel(reverse_kernel<true>)));
  CHECK(has_nan(run_kernel(reverse_kernel<false>)));
  CHECK_FALSE(has_nan(run_kernel(copy_kernel<true>, 1024)));
  CHECK(has_nan(run_kernel(copy_kernel<false>, 1024)));
  CHECK(has_nan(run_kernel([](float*) {})));
}

TEST_CASE("the emulator runs each thread once, in another order every time") {
  const Kernel take_turns = [](float* out) {
    static size_t turn = 0;
    out[turn++ % 128] = static_cast<float>(cuda::grid_thread());
  };
  std::vector<float> order = run_kernel(take_turns);
  CHECK(order != run_kernel(take_turns));
  std::ranges::sort(order);
  for (int i = 0; i < 128; ++i) REQUIRE(order[i] == i);
}

TEST_CASE("the emulator reports divergence and misalignment, and works on afterwards") {
  const Kernel some_skip = [](float*) {
    if (threadIdx.x != 40) __syncthreads();
  };
  const Kernel two_barriers = [](float*) {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
  };
  const Kernel half_a_warp = [](float* out) {
    if (threadIdx.x % 2 == 0) *out = __shfl_xor_sync(~0U, 1.0F, 2);
  };
  const Kernel misaligned = [](float* out) { cuda::wide_at<cuda::Quad>(out + 2) = {}; };
  CHECK_THROWS_WITH(run_kernel(some_skip), doctest::Contains("some never reach emulator_test.cpp:"));
  CHECK_THROWS_WITH(run_kernel(two_barriers), doctest::Contains("and others at emulator_test.cpp:"));
  CHECK_THROWS_WITH(run_kernel(half_a_warp), doctest::Contains("diverged"));
  CHECK_THROWS_WITH(run_kernel(misaligned), doctest::Contains("misaligned"));
  CHECK_FALSE(has_nan(run_kernel(reverse_kernel<true>)));
}

TEST_CASE("the emulator refuses what a GPU would") {
  const cuda::Queue queue;
  const Kernel kernel = [](float*) {};
  const auto launch = [&](dim3 blocks, int threads, size_t shared_bytes, float* argument = nullptr) {
    const cudaLaunchConfig_t config{blocks, dim3(threads), shared_bytes, nullptr};
    cuda::checked("test", [&] { return cudaLaunchKernelEx(&config, kernel, argument); });
  };
  std::vector<float> host(4);
  CHECK_NOTHROW(launch(1, 1024, size_t{48} << 10));
  CHECK_THROWS_WITH(launch(0, 32, 0), doctest::Contains("empty grid"));
  CHECK_THROWS_WITH(launch({1, 65536}, 32, 0), doctest::Contains("too many blocks"));
  CHECK_THROWS_WITH(launch(1, 1056, 0), doctest::Contains("too many threads"));
  CHECK_THROWS_WITH(launch(1, 32, size_t{49} << 10), doctest::Contains("shared memory"));
  CHECK_THROWS_WITH(launch(1, 32, 0, host.data()), doctest::Contains("host memory"));
  CHECK_THROWS_WITH(queue.zero(host.data(), 4), doctest::Contains("outside device memory"));
  CHECK_THROWS_WITH(queue.download_all(host.data(), std::span(host)), doctest::Contains("source of a copy"));
  CHECK_THROWS_WITH(cuda::allocate_device(size_t{1} << 40), doctest::Contains("out of memory"));
  CHECK_THROWS_WITH(run_kernel(kernel, size_t{1} << 20), doctest::Contains("and the GPU has"));
}

}  // namespace
}  // namespace coppice::test
