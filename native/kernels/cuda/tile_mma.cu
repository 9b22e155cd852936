// The product on tensor cores, for bf16 weights. Each activation is split into two bf16 values, a rounding
// and the rounding of what that left, which together keep 16 bits of it.
//
// Weights are the instruction's 16-row operand, and tokens its 8-column one. A sum over k does not care which
// k sits where, as long as both operands agree. So a lane takes 8 neighbouring k, enough for two
// instructions, and weights go from memory to the tensor cores in 16-byte loads with no rearranging.
#include "kernels/cuda/linear.h"
#include "kernels/cuda/quad.h"

namespace coppice::cuda {
namespace {

constexpr int kMmaThreads = 128;
constexpr int kMmaTokens = 8;
constexpr int kWarpWeightRows = 32;  // four for each lane, 8 apart
constexpr int kMmaCols = kMmaThreads / kWarpLanes * kWarpWeightRows;

struct alignas(16) Octet {
  uint32_t pairs[4];  // of bf16
};
constexpr int kOctet = 8;
constexpr int kSliceOctets = 4;  // one for each lane that shares a row
constexpr int kSliceDepth = kSliceOctets * kOctet;
constexpr int kSlices = kPanelDepth / kSliceDepth;

template <int TileRows>
struct MmaStep {
  Octet high[kSlices][TileRows][kSliceOctets];
  Octet low[kSlices][TileRows][kSliceOctets];
};

__device__ void split_into_halves(const Quad (&quads)[2], Octet& high_out, Octet& low_out) {
  Octet high;
  Octet low;
  COPPICE_CUDA_UNROLL for (int pair = 0; pair < 4; ++pair) {
    const float first = quads[pair / 2].at[pair % 2 * 2];
    const float second = quads[pair / 2].at[pair % 2 * 2 + 1];
    const uint32_t rounded = high.pairs[pair] = narrow_to_bf16(first, second);
    low.pairs[pair] =
        narrow_to_bf16(first - widen<DType::kBf16>(rounded), second - widen<DType::kBf16>(rounded >> 16));
  }
  high_out = high;
  low_out = low;
}

// 16 weight rows times 8 tokens, over one slice. `upper` is from the row 8 after that of `lower`.
__device__ void multiply_slice(const Octet& lower, const Octet& upper, const Octet& low, const Octet& high,
                               float (&sums)[4]) {
  // Tensor cores truncate as they add. Along all of k that would pull the sums towards 0.
  float slice[4] = {};
  COPPICE_CUDA_UNROLL for (int i = 0; i < 4; ++i) {
    const Octet& tokens = i < 2 ? low : high;
    const int p = i % 2 * 2;
    mma_bf16({lower.pairs[p], upper.pairs[p], lower.pairs[p + 1], upper.pairs[p + 1]},
             {tokens.pairs[p], tokens.pairs[p + 1]}, slice);
  }
  COPPICE_CUDA_UNROLL for (int i = 0; i < 4; ++i) sums[i] += slice[i];
}

template <int TileRows>
__global__ void __launch_bounds__(kMmaThreads) mma_kernel(Product product) {
  constexpr int kTokenGroups = TileRows / kMmaTokens;
  constexpr int kRowsAtOnce = kMmaThreads / (kSlices * kSliceOctets);  // that the block loads
  constexpr int kLoads = TileRows / kRowsAtOnce;
  MmaStep<TileRows>& step = *shared_memory<MmaStep<TileRows>>();
  const int octet = lane_index() % kSliceOctets;
  const int group = lane_index() / kSliceOctets;
  const int first_row = static_cast<int>(blockIdx.x) * TileRows;
  const int own_col = static_cast<int>(blockIdx.y) * kMmaCols + warp_index() * kWarpWeightRows + group;
  const int load_row = thread_index() / kSliceOctets % kRowsAtOnce;
  const int load_slice = thread_index() / kSliceOctets / kRowsAtOnce;

  // Each is fetched for the next step as soon as this one is done with it.
  Octet weights[kSlices][4];
  const auto fetch_weights = [&](int k, int slice) {
    const int first = k + slice * kSliceDepth + octet * kOctet;
    COPPICE_CUDA_UNROLL for (int j = 0; j < 4; ++j) {
      weights[slice][j] =
          wide_at<Octet>(packed_row(product.weight, own_col + j * 8) + first * sizeof(uint16_t));
    }
  };
  Quad next_in[kLoads][2];
  const auto fetch_in = [&](int k) {
    COPPICE_CUDA_UNROLL for (int i = 0; i < kLoads; ++i) {
      const float* const row =
          product.in.row(lesser(first_row + i * kRowsAtOnce + load_row, product.in.rows - 1));
      const int first = k + load_slice * kSliceDepth + octet * kOctet;
      next_in[i][0] = load_quad(row, first, product.in.cols);
      next_in[i][1] = load_quad(row, first + kQuad, product.in.cols);
    }
  };

  float sums[kTokenGroups][2][4] = {};
  COPPICE_CUDA_UNROLL for (int slice = 0; slice < kSlices; ++slice) fetch_weights(product.first_k(), slice);
  fetch_in(product.first_k());
  for (int k = product.first_k(); k < product.end_k(); k += kPanelDepth) {
    const bool has_next = k + kPanelDepth < product.end_k();
    COPPICE_CUDA_UNROLL for (int i = 0; i < kLoads; ++i) {
      const int row = i * kRowsAtOnce + load_row;
      split_into_halves(next_in[i], step.high[load_slice][row][octet], step.low[load_slice][row][octet]);
    }
    __syncthreads();
    if (has_next) fetch_in(k + kPanelDepth);
    COPPICE_CUDA_UNROLL for (int slice = 0; slice < kSlices; ++slice) {
      COPPICE_CUDA_UNROLL for (int t = 0; t < kTokenGroups; ++t) {
        const Octet low = step.low[slice][t * kMmaTokens + group][octet];
        const Octet high = step.high[slice][t * kMmaTokens + group][octet];
        COPPICE_CUDA_UNROLL for (int j = 0; j < 4; j += 2) {
          multiply_slice(weights[slice][j], weights[slice][j + 1], low, high, sums[t][j / 2]);
        }
      }
      if (has_next) fetch_weights(k + kPanelDepth, slice);
    }
    __syncthreads();
  }

  COPPICE_CUDA_UNROLL for (int t = 0; t < kTokenGroups; ++t) {
    COPPICE_CUDA_UNROLL for (int j = 0; j < 4; ++j) {
      const int row = first_row + t * kMmaTokens + 2 * octet;
      product.emit(row, own_col + j * 8, sums[t][j / 2][j % 2 * 2]);
      product.emit(row + 1, own_col + j * 8, sums[t][j / 2][j % 2 * 2 + 1]);
    }
  }
}

template <int TileRows>
Tiling mma_tiling_of() {
  return {mma_kernel<TileRows>, TileRows, kMmaCols, kMmaThreads, sizeof(MmaStep<TileRows>)};
}

}  // namespace

// A tile of 64 rows would spill registers.
Tiling mma_tiling(int rows) { return rows <= 16 ? mma_tiling_of<16>() : mma_tiling_of<32>(); }

}  // namespace coppice::cuda
