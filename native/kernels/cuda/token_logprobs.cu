#include <algorithm>

#include "kernels/cuda/cutoff.h"
#include "kernels/cuda/kernels.h"

namespace coppice::cuda {
namespace {

__global__ void token_logprobs_kernel(SummedRows rows, const int* tokens, TokenResult* results) {
  const size_t query = grid_thread() / kWarpLanes;
  if (query >= rows.queries.size()) return;
  const SummedRow row = rows.fold(query);
  if (lane_index() != 0) return;
  const float logprob = row.softmax.logprob(row.logits[tokens[query]]);
  results[query] = row.softmax.finite() ? TokenResult{tokens[query], logprob, logprob, row.softmax.entropy}
                                        : TokenResult{kNoToken, 0, 0, 0};
}

struct TopMemory {
  CutoffFinder finder;
  unsigned found;
};

struct TopEntry {
  Rank rank;
  RankedToken value;
};

// Block i fills places starts[i] to starts[i + 1], in any order.
__global__ void __launch_bounds__(kCutoffThreads)
    top_tokens_kernel(SummedRows rows, const size_t* starts, TopEntry* all_entries) {
  const SummedRow row = rows.fold(blockIdx.x);
  const int count = static_cast<int>(starts[blockIdx.x + 1] - starts[blockIdx.x]);
  TopEntry* const entries = all_entries + starts[blockIdx.x];
  if (!row.softmax.finite()) {
    for (int i = thread_index(); i < count; i += thread_count()) entries[i] = {0, {kNoToken, 0}};
    return;
  }
  TopMemory& memory = *shared_memory<TopMemory>();
  if (thread_index() == 0) memory.found = 0;
  memory.finder.start();
  for_each_rank_from(row, memory.finder.top_k(row, count).least, [&](Rank rank) {
    entries[atomicAdd(&memory.found, 1U)] = {rank, {token_of(rank), row.softmax.logprob(logit_of(rank))}};
  });
}

template <class Query>
std::vector<RowQuery> rows_of(std::span<const Query> queries) {
  std::vector<RowQuery> rows;
  rows.reserve(queries.size());
  for (const Query& query : queries) rows.push_back({query.row, {query.temperature}});
  return rows;
}

}  // namespace

void token_logprobs(Arena& arena, const Matrix& logits, std::span<const LogprobQuery> queries,
                    std::span<TokenResult> results) {
  std::vector<int> tokens;
  tokens.reserve(queries.size());
  for (const LogprobQuery& query : queries) tokens.push_back(query.token);
  const int* const device_tokens = arena.put(tokens).data();
  const SummedRows rows = sum_rows(arena, logits, rows_of(queries));
  TokenResult* const device_results = arena.take<TokenResult>(queries.size()).data();
  launch(arena.stream(), warp_for_each("token_logprobs", queries.size()), token_logprobs_kernel, rows,
         device_tokens, device_results);
  arena.queue().download_all(device_results, results);
}

void top_tokens(Arena& arena, const Matrix& logits, std::span<const TopQuery> queries) {
  if (queries.empty()) return;
  std::vector<size_t> starts = {0};
  for (const TopQuery& query : queries) starts.push_back(starts.back() + query.count);
  const size_t* const device_starts = arena.put(starts).data();
  const SummedRows rows = sum_rows(arena, logits, rows_of(queries));
  TopEntry* const device_entries = arena.take<TopEntry>(starts.back()).data();
  launch(arena.stream(),
         {"top_tokens", dim3(static_cast<unsigned>(queries.size())), kCutoffThreads, sizeof(TopMemory)},
         top_tokens_kernel, rows, device_starts, device_entries);

  std::vector<TopEntry> entries(starts.back());
  arena.queue().download_all(device_entries, std::span(entries));
  for (size_t i = 0; i < queries.size(); ++i) {
    const auto own = std::span(entries).subspan(starts[i], queries[i].count);
    if (own.front().value.token == kNoToken) continue;
    std::sort(own.begin(), own.end(), [](const TopEntry& a, const TopEntry& b) { return a.rank > b.rank; });
    for (size_t place = 0; place < own.size(); ++place) queries[i].out[place] = own[place].value;
  }
}

}  // namespace coppice::cuda
