// After the softmax, a block narrows each distinct row to what its filters keep, and then a warp makes each
// draw. Draws use their random numbers as the CPU's do, so that a seed picks the same token up to rounding.
#include <algorithm>

#include "kernels/cuda/cutoff.h"
#include "kernels/cuda/kernels.h"

namespace coppice::cuda {
namespace {

// Each attempt succeeds at least half the time.
constexpr uint32_t kMaxAttempts = 64;
// Edited copies of rows that are held at once: 20 MB for a vocabulary of 150,000.
constexpr size_t kMaxEditedRows = 32;

struct Filter {
  Rank least;
  float min_weight;

  __device__ bool is_open() const { return least == least_rank(-INFINITY) && min_weight == 0; }

  // 0 for a token that is filtered out.
  __device__ float weight(const Softmax& softmax, float logit, int token) const {
    const float free = weight_of(softmax, logit);
    return rank_of(logit, token) >= least && free > min_weight ? free : 0;
  }
};

// A token is drawn from the pool until it is among the kept. That saves top-p a pass over the row.
struct Narrowed {
  Softmax softmax;
  Filter pool;
  double pool_weight;
  Rank least_kept;
  double kept_weight;
};

struct Draw {
  int query;
  RandomKey random;
};

// A query whose temperature adapts, and where its row is among the probes: the sums that decide how.
struct Adaptation {
  int query;
  int base_probe;
  int untempered_probe;
};

__global__ void adapt_kernel(SummedRows probes, std::span<const Adaptation> adaptations, RowQuery* queries,
                             Softmax* bases) {
  const size_t index = grid_thread() / kWarpLanes;
  if (index >= adaptations.size()) return;
  const Adaptation own = adaptations[index];
  const Softmax base = probes.fold(own.base_probe).softmax;
  const Softmax untempered =
      own.untempered_probe == own.base_probe ? base : probes.fold(own.untempered_probe).softmax;
  if (lane_index() != 0 || !untempered.finite()) return;
  bases[own.query] = base;
  SamplingParams& params = queries[own.query].params;
  params.temperature = adapted_temperature(params.adaptive, params.temperature, untempered.entropy);
}

// On the device.
struct AdaptedQueries {
  std::span<const RowQuery> queries;  // with the temperatures to draw at
  const Softmax* bases;               // [query], at the base temperature; written for finite rows that adapt
};

// Only the rows that adapt are read here.
AdaptedQueries adapt_temperatures(Arena& arena, const Matrix& logits, std::span<const RowQuery> queries) {
  std::vector<RowQuery> probes;
  std::vector<Adaptation> adaptations;
  for (size_t i = 0; i < queries.size(); ++i) {
    const RowQuery& query = queries[i];
    if (!query.params.adapts()) continue;
    const int base_probe = static_cast<int>(probes.size());
    probes.push_back(query);
    if (query.params.temperature != 1) probes.push_back({query.row, {.temperature = 1}});
    adaptations.push_back({static_cast<int>(i), base_probe, static_cast<int>(probes.size()) - 1});
  }
  if (adaptations.empty()) return {arena.put(queries), nullptr};

  const std::span<RowQuery> adapted = arena.take<RowQuery>(queries.size());
  arena.queue().upload(std::as_bytes(queries), adapted.data());
  const std::span<const Adaptation> device_adaptations = arena.put(adaptations);
  const SummedRows summed = sum_rows(arena, logits, probes);
  Softmax* const bases = arena.take<Softmax>(queries.size()).data();
  launch(arena.stream(), warp_for_each("sample", adaptations.size()), adapt_kernel, summed,
         device_adaptations, adapted.data(), bases);
  return {adapted, bases};
}

// By a whole block. Writes what the filter keeps of each stretch, and returns the sum.
__device__ double weigh_stretches(const SummedRow& row, const Filter& filter, BlockReducer& reducer,
                                  float* weights) {
  double total = 0;
  for (int stretch = warp_index(); stretch < row.logits.stretches(); stretch += warp_count()) {
    const StretchSum sum = row.sums[stretch];
    const float best = filter.weight(row.softmax, sum.maximum, stretch * kStretchTokens);  // or a bound on it
    float weight = best * sum.total;
    if (best > 0 && !filter.is_open()) {
      const Stretch logits = row.logits.load(stretch);
      weight = 0;
      COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
        weight += filter.weight(row.softmax, logits[i], Stretch::token(stretch, i));
      }
      weight = warp_sum(weight);
    }
    if (lane_index() == 0) total += weights[stretch] = weight;
  }
  return filter.is_open() ? row.softmax.total : reducer.sum(total);
}

__global__ void __launch_bounds__(kCutoffThreads)
    narrow_kernel(SummedRows rows, Narrowed* results, float* all_weights) {
  const SummedRow row = rows.fold(blockIdx.x);
  const Softmax& softmax = row.softmax;
  if (!softmax.finite()) {
    if (thread_index() == 0) results[blockIdx.x] = {softmax, {}, 0, 0, 0};
    return;
  }
  const SamplingParams params = rows.queries[blockIdx.x].params;
  CutoffFinder& finder = *shared_memory<CutoffFinder>();
  finder.start();
  float* const weights = all_weights + size_t{blockIdx.x} * row.logits.stretches();

  Filter pool{least_rank(-INFINITY), 0};
  const int top_k = params.temperature == 0 ? 1 : params.top_k;
  if (top_k > 0 && top_k < row.logits.count) pool.least = finder.top_k(row, top_k).least;
  double pool_weight = weigh_stretches(row, pool, finder.reducer, weights);

  Cutoff nucleus{pool.least, pool_weight};
  if (params.top_p < 1) {
    // The best token weighs 1, and always survives.
    nucleus =
        finder.top_p(row, pool.least, pool_weight, fmax(pool_weight * params.top_p * kBoundarySlack, 0.5));
  }
  // For the same reason, min-p is a bound on the weights as they are.
  const auto min_weight = static_cast<float>(params.min_p * kBoundarySlack);
  const bool min_p_cuts = min_weight > 0 && min_weight >= weight_of(softmax, logit_of(nucleus.least));
  if (min_p_cuts || 2 * nucleus.kept < pool_weight) {
    pool = {nucleus.least, min_p_cuts ? min_weight : 0};
    nucleus.kept = pool_weight = weigh_stretches(row, pool, finder.reducer, weights);
  }
  if (thread_index() == 0) results[blockIdx.x] = {softmax, pool, pool_weight, nucleus.least, nucleus.kept};
}

// By a whole warp. The first index at which the running sum of weight_at(index) passes `remaining`, or the
// last with any weight if rounding keeps it from getting there. Leaves in `remaining` what was left on
// arrival.
template <class WeightAt>
__device__ int locate(int count, const WeightAt& weight_at, double& remaining) {
  const int slice = ceil_div(count, kWarpLanes);
  const int begin = lesser(lane_index() * slice, count);
  const int end = lesser(begin + slice, count);
  double own = 0;
  for (int i = begin; i < end; ++i) own += weight_at(i);
  double before = warp_sum_before(own);
  const int owner = greater(last_lane_where(own > 0 && before <= remaining), 0);

  int found = 0;
  double left = 0;
  for (int i = begin; lane_index() == owner && i < end && before <= remaining; ++i) {
    const float weight = weight_at(i);
    if (weight == 0) continue;
    found = i;
    left = remaining - before;
    before += weight;
  }
  remaining = __shfl_sync(kAllLanes, left, owner);
  return __shfl_sync(kAllLanes, found, owner);
}

__global__ void draw_kernel(SummedRows rows, const Softmax* bases, const Narrowed* all_narrowed,
                            const float* all_weights, std::span<const Draw> draws, TokenResult* results) {
  const size_t index = grid_thread() / kWarpLanes;
  if (index >= draws.size()) return;
  const Draw draw = draws[index];
  const Narrowed narrowed = all_narrowed[draw.query];
  const Softmax& softmax = narrowed.softmax;
  const LogitRow logits = LogitRow::of(rows.logits, rows.queries[draw.query].row);
  const float* const weights = all_weights + static_cast<size_t>(draw.query) * logits.stretches();

  TokenResult result{kNoToken, 0, 0, 0};
  if (softmax.finite()) {
    int token = token_of(narrowed.least_kept);
    for (uint32_t attempt = 0; attempt < kMaxAttempts; ++attempt) {
      double remaining = uniform(draw.random, attempt) * narrowed.pool_weight;
      const int first = locate(
                            logits.stretches(), [&](int stretch) { return weights[stretch]; }, remaining) *
                        kStretchTokens;
      const auto weight_at = [&](int i) {
        return narrowed.pool.weight(softmax, logits[first + i], first + i);
      };
      const int drawn = first + locate(lesser(kStretchTokens, logits.count - first), weight_at, remaining);
      if (rank_of(logits[drawn], drawn) < narrowed.least_kept) continue;
      token = drawn;
      break;
    }
    const double log_kept = log(fmin(narrowed.kept_weight, softmax.total));
    const Softmax base = rows.queries[draw.query].params.adapts() ? bases[draw.query] : softmax;
    result = {token, base.logprob(logits[token]),
              static_cast<float>(softmax.log_weight(logits[token]) - log_kept), base.entropy};
  }
  if (lane_index() == 0) results[index] = result;
}

// Ignores the queries' edits.
void sample_rows(Arena& arena, const Matrix& logits, std::span<const SampleQuery> queries,
                 std::span<TokenResult> results) {
  // The samples of a group draw their first tokens from one row, and are neighbours.
  std::vector<RowQuery> distinct;
  std::vector<Draw> draws;
  for (const SampleQuery& query : queries) {
    const RowQuery row{query.row, query.params};
    if (distinct.empty() || distinct.back() != row) distinct.push_back(row);
    draws.push_back({static_cast<int>(distinct.size()) - 1, query.random});
  }
  const std::span<const Draw> device_draws = arena.put(draws);
  const AdaptedQueries adapted = adapt_temperatures(arena, logits, distinct);
  const SummedRows rows = sum_device_rows(arena, logits, adapted.queries);
  Narrowed* const narrowed = arena.take<Narrowed>(distinct.size()).data();
  float* const weights = arena.take<float>(distinct.size() * stretch_count(logits.cols)).data();
  TokenResult* const device_results = arena.take<TokenResult>(draws.size()).data();
  launch(arena.stream(),
         {"sample", dim3(static_cast<unsigned>(distinct.size())), kCutoffThreads, sizeof(CutoffFinder)},
         narrow_kernel, rows, narrowed, weights);
  launch(arena.stream(), warp_for_each("sample", draws.size()), draw_kernel, rows, adapted.bases, narrowed,
         weights, device_draws, device_results);
  arena.queue().download_all(device_results, results);
}

struct PlacedEdit {
  int row;
  LogitEdit edit;
};

// out[i] = logits[rows[i]], as float32.
__global__ void copy_logits_kernel(Matrix logits, const int* rows, Rows out) {
  const size_t row = grid_thread() / out.cols;
  const size_t token = grid_thread() % out.cols;
  if (row >= static_cast<size_t>(out.rows)) return;
  out.data[row * out.stride + token] = element_at(logits.row(rows[row]), logits.dtype, token);
}

__global__ void edit_logits_kernel(std::span<const PlacedEdit> edits, Rows logits) {
  if (grid_thread() >= edits.size()) return;
  const PlacedEdit own = edits[grid_thread()];
  float& logit = logits.row(own.row)[own.edit.token];
  logit = own.edit.apply(logit);
}

// Draws from edited copies of the rows, which stay on the device. `chosen` indexes the other two spans.
void sample_edited(Arena& arena, const Matrix& logits, std::span<const size_t> chosen,
                   std::span<const SampleQuery> queries, std::span<TokenResult> results) {
  std::vector<int> rows;
  std::vector<PlacedEdit> edits;
  std::vector<SampleQuery> of_copies;
  for (const size_t index : chosen) {
    const SampleQuery& query = queries[index];
    const int row = static_cast<int>(rows.size());
    rows.push_back(query.row);
    for (const LogitEdit& edit : std::span(query.edits.items, query.edits.count))
      edits.push_back({row, edit});
    of_copies.push_back({row, query.params, query.random});
  }
  const size_t elements = chosen.size() * logits.cols;
  const Rows copies{arena.take<float>(elements).data(), static_cast<int>(chosen.size()), logits.cols,
                    static_cast<size_t>(logits.cols)};
  launch(arena.stream(), thread_for_each("sample", elements), copy_logits_kernel, logits,
         arena.put(rows).data(), copies);
  launch(arena.stream(), thread_for_each("sample", edits.size()), edit_logits_kernel, arena.put(edits),
         copies);
  std::vector<TokenResult> drawn(chosen.size());
  sample_rows(arena, {copies.data, DType::kF32, copies.rows, copies.cols}, of_copies, drawn);

  std::vector<LogprobQuery> lookups(chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    lookups[i] = {rows[i], of_copies[i].params.temperature, greater(drawn[i].token, 0)};
  }
  std::vector<TokenResult> own(chosen.size());
  token_logprobs(arena, logits, lookups, own);
  for (size_t i = 0; i < chosen.size(); ++i) results[chosen[i]] = with_own_logprob(drawn[i], own[i]);
}

}  // namespace

void sample(Arena& arena, const Matrix& logits, std::span<const SampleQuery> queries,
            std::span<TokenResult> results) {
  if (std::ranges::none_of(queries, &RowEdits::any, &SampleQuery::edits)) {
    sample_rows(arena, logits, queries, results);
    return;
  }
  std::vector<SampleQuery> plain;
  std::vector<size_t> edited;
  for (size_t i = 0; i < queries.size(); ++i) {
    if (queries[i].edits.any()) {
      edited.push_back(i);
    } else {
      plain.push_back(queries[i]);
    }
  }
  std::vector<TokenResult> plain_results(plain.size());
  sample_rows(arena, logits, plain, plain_results);
  auto next = plain_results.begin();
  for (size_t i = 0; i < queries.size(); ++i) {
    if (!queries[i].edits.any()) results[i] = *next++;
  }
  for (size_t first = 0; first < edited.size(); first += kMaxEditedRows) {
    const auto chosen =
        std::span(edited).subspan(first, lesser(edited.size() - first, size_t{kMaxEditedRows}));
    sample_edited(arena.reset(), logits, chosen, queries, results);
  }
}

}  // namespace coppice::cuda
