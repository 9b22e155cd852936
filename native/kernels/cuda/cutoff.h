// Where top-k and top-p cut a row, found by one block without sorting it.
//
// Each round adds the candidates up in a histogram, finds the bin in which the running sum reaches its
// target, and keeps that bin's tokens as the next candidates. The sums are integers, so the order in which
// the atomics land changes nothing.
#pragma once

#include "kernels/cuda/softmax.h"

namespace coppice::cuda {

constexpr int kCutoffThreads = 512;

// Orders the tokens of a row: a higher logit ranks higher, and among equals a lower id does.
using Rank = unsigned long long;

__device__ inline Rank rank_of(float logit, uint32_t token) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);  // -0 ties with 0
  return Rank{bits >> 31 != 0 ? ~bits : bits | 0x80000000U} << 32 | ~token;
}

__device__ inline float logit_of(Rank rank) {
  const auto key = static_cast<uint32_t>(rank >> 32);
  return __uint_as_float(key >> 31 != 0 ? key & 0x7fffffffU : ~key);
}

__device__ inline int token_of(Rank rank) { return static_cast<int>(~static_cast<uint32_t>(rank)); }

// At or below the rank of every token with this logit or more.
__device__ inline Rank least_rank(float logit) { return rank_of(logit, ~0U); }

// Calls visit(rank) for the block's tokens of rank `least` or more, without reading stretches that have none.
template <class Visit>
__device__ void for_each_rank_from(const SummedRow& row, Rank least, const Visit& visit) {
  const float least_logit = logit_of(least);
  for (int stretch = warp_index(); stretch < row.logits.stretches(); stretch += warp_count()) {
    if (row.sums[stretch].maximum < least_logit) continue;
    const Stretch logits = row.logits.load(stretch);
    COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
      const int token = Stretch::token(stretch, i);
      if (logits[i] < least_logit || token >= row.logits.count) continue;
      if (const Rank rank = rank_of(logits[i], token); rank >= least) visit(rank);
    }
  }
}

// Keep every token of rank `least` or more.
struct Cutoff {
  Rank least;
  double kept;  // their number, or their weight
};

// Lives in shared memory. The whole block makes each call, on a finite row.
class CutoffFinder {
 public:
  BlockReducer reducer;

  // Call first.
  __device__ void start() {
    clear_bins();
    __syncthreads();
  }

  __device__ Cutoff top_k(const SummedRow& row, int k) {
    // If k stretches reach some logit, then so do k tokens.
    const int stretches = row.logits.stretches();
    float floor = -INFINITY;
    for (int own = thread_index(); k <= stretches && own < stretches; own += thread_count()) {
      const float maximum = row.sums[own].maximum;
      int reaching = 0;
      for (int other = 0; other < stretches; ++other) reaching += row.sums[other].maximum >= maximum ? 1 : 0;
      if (reaching >= k && maximum > -FLT_MAX) floor = fmaxf(floor, maximum);
    }
    return select(row, least_rank(reducer.max(floor)), k, [](Rank) { return Sum{1}; });
  }

  // The fewest best tokens that weigh `target`, among those from rank `least` on, which weigh `total`.
  __device__ Cutoff top_p(const SummedRow& row, Rank least, double total, double target) {
    const Softmax& softmax = row.softmax;
    // All tokens below this logit together weigh less than half of what is cut off.
    const auto floor =
        static_cast<float>(softmax.maximum + log((total - target) / 2 / row.logits.count) / softmax.scale);
    const float units = ldexpf(1, 60 - ilogb(total));  // to a weight of 1
    const Cutoff cutoff =
        select(row, greater(least, least_rank(floor)), static_cast<Sum>(ceil(target * units)),
               [&](Rank rank) { return static_cast<Sum>(weight_of(softmax, logit_of(rank)) * units); });
    return {cutoff.least, cutoff.kept / units};
  }

 private:
  using Sum = unsigned long long;
  static constexpr int kBinBits = 10;
  static constexpr int kBins = 1 << kBinBits;
  static constexpr int kBinsPerLogit = 32;  // in the first round, counted down from the maximum
  static constexpr int kMaxListed = 4096;
  static_assert(kBins == kWarpLanes * kWarpLanes);

  // The highest rank, from `least` on, at which the measures of the ranks above and its own reach `target`.
  template <class Measure>
  __device__ Cutoff select(const SummedRow& row, Rank least, Sum target, const Measure& measure) {
    Rank lowest = least;  // of the candidates
    Rank highest = ~Rank{0};
    Sum above = 0;
    int listed = 0;  // Once the candidates fit the list, the row is not read again.
    for (bool first_round = true;; first_round = false) {
      const int shift = greater(64 - kBinBits - __clzll(static_cast<long long>(highest - lowest)), 0);
      const auto for_each_candidate = [&](const auto& visit) {
        const auto visit_with_bin = [&](Rank rank) {
          if (rank < lowest || rank > highest) return;
          const float gap = (row.softmax.maximum - logit_of(rank)) * kBinsPerLogit;
          visit(rank, first_round ? static_cast<int>(fminf(gap, kBins - 1))
                                  : static_cast<int>((highest - rank) >> shift));
        };
        if (listed == 0) for_each_rank_from(row, lowest, visit_with_bin);
        for (int i = thread_index(); i < listed; i += thread_count()) visit_with_bin(list_[i]);
      };

      for_each_candidate([&](Rank rank, int bin) { add_to_bin(bin, measure(rank)); });
      __syncthreads();
      if (warp_index() == 0) choose_bin(target - above);
      __syncthreads();
      const Choice choice = choice_;
      clear_bins();
      Rank own_lowest = ~Rank{0};
      Rank own_highest = 0;
      for_each_candidate([&](Rank rank, int bin) {
        if (bin != choice.bin) return;
        own_lowest = lesser(own_lowest, rank);
        own_highest = greater(own_highest, rank);
        if (listed > 0) return;
        if (const unsigned place = atomicAdd(&members_, 1U); place < kMaxListed) list_[place] = rank;
      });
      if (own_highest != 0) {
        atomicMin(&lowest_, own_lowest);
        atomicMax(&highest_, own_highest);
      }
      __syncthreads();
      lowest = lowest_;
      highest = highest_;
      above += choice.before;
      if (lowest >= highest) return {lowest, static_cast<double>(above + choice.within)};
      if (listed == 0 && members_ <= kMaxListed) listed = static_cast<int>(members_);
    }
  }

  __device__ void clear_bins() {
    for (int bin = thread_index(); bin < kBins; bin += thread_count()) low_words_[bin] = high_words_[bin] = 0;
  }

  // Shared memory has no 64-bit atomic add of its own, only a loop that is slow when many tokens share a bin.
  __device__ void add_to_bin(int bin, Sum amount) {
    const auto low = static_cast<uint32_t>(amount);
    const uint32_t carry = atomicAdd(&low_words_[bin], low) + low < low ? 1 : 0;
    if (const uint32_t high = static_cast<uint32_t>(amount >> 32) + carry; high != 0)
      atomicAdd(&high_words_[bin], high);
  }

  __device__ Sum bin_sum(int bin) const { return Sum{high_words_[bin]} << 32 | low_words_[bin]; }

  // By one warp: first among 32 spans of bins, then within one. If rounding keeps the sum short of
  // `target`, it takes the last bin that is not empty.
  __device__ void choose_bin(Sum target) {
    const int lane = lane_index();
    Sum span_sum = 0;
    // Each lane starts elsewhere in its span, and so in a bank of its own.
    for (int i = 0; i < kWarpLanes; ++i) span_sum += bin_sum(lane * kWarpLanes + (lane + i) % kWarpLanes);
    const Sum before_span = warp_sum_before(span_sum);
    const int span = last_lane_where(span_sum > 0 && before_span < target);

    const int bin = span * kWarpLanes + lane;
    const Sum within = bin_sum(bin);
    const Sum before = __shfl_sync(kAllLanes, before_span, span) + warp_sum_before(within);
    if (lane != last_lane_where(within > 0 && before < target)) return;
    choice_ = {bin, before, within};
    lowest_ = ~Rank{0};
    highest_ = 0;
    members_ = 0;
  }

  struct Choice {
    int bin;
    Sum before;
    Sum within;
  };

  uint32_t low_words_[kBins];
  uint32_t high_words_[kBins];
  Choice choice_;
  // Of the chosen bin's tokens.
  Rank lowest_;
  Rank highest_;
  unsigned members_;
  Rank list_[kMaxListed];
};

}  // namespace coppice::cuda
