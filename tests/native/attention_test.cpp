#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/cpu/attention_schedule.h"
#include "kernels/cpu/cpu_backend.h"
#include "support.h"

namespace coppice::test {
namespace {

constexpr KvDType kKvDTypes[] = {KvDType::kF32, KvDType::kF16, KvDType::kBf16, KvDType::kInt8};

// With float32 on every backend, and the other types on every instruction set.
void on_each_cache(const std::function<void(Backend&, KvDType)>& body) {
  on_each_device([&](Backend& backend, const Device&) { body(backend, KvDType::kF32); });
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    for (const KvDType dtype : std::span(kKvDTypes).subspan(1)) {
      INFO("on ", set.name, ", KV type ", static_cast<int>(dtype));
      body(*cpu::make_backend(set, 3), dtype);
    }
  }
}

// By the orthonormal Hadamard matrix of the largest size that divides the head, which is its own inverse.
std::vector<double> rotated(const std::vector<double>& head) {
  const size_t size = size_t{1} << std::countr_zero(head.size());
  std::vector<double> result(head.size());
  for (size_t i = 0; i < head.size(); ++i) {
    for (size_t j = 0; j < size; ++j)
      result[i] += (std::popcount(i & j) % 2 == 0 ? 1 : -1) * head[i / size * size + j] / std::sqrt(size);
  }
  return result;
}

// What the cache should hold of a head, worked out without the code under test. Nothing if it is so near a
// tie that float32 might round the other way.
std::vector<double> stored(std::span<const float> given, KvDType dtype, bool is_key) {
  std::vector<double> head(given.begin(), given.end());
  if (dtype == KvDType::kF16 || dtype == KvDType::kBf16) {
    for (double& value : head) {
      if (!std::isnormal(value)) continue;
      const int unit = dtype == KvDType::kF16 ? std::max(std::ilogb(value) - 10, -24) : std::ilogb(value) - 7;
      value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
    }
  }
  if (dtype != KvDType::kInt8) return head;
  head.resize(round_up<size_t>(head.size(), 16));
  if (is_key) head = rotated(head);
  const double unit = std::abs(std::ranges::max(head, {}, [](double x) { return std::abs(x); })) / 127;
  for (double& value : head) {
    if (std::abs(std::remainder(value / unit, 1)) > 0.4999) return {};
    value = std::nearbyint(value / unit) * unit;
  }
  if (is_key) head = rotated(head);
  head.resize(given.size());
  return head;
}

struct Shape {
  int kv_heads, heads_per_kv, head_dim, window;
};

// Replaces the last number of a sequence's keys or values, unless it is 0.
struct Last {
  float key = 0;
  float value = 0;
};

// Sequences that fork from one another at any token, in a cache that starts out as NaN.
class Forest {
 public:
  Forest(Backend& backend, KvDType dtype, Shape shape)
      : backend_(backend),
        shape_{2, shape.kv_heads, shape.head_dim, dtype},
        params_{0.9F / std::sqrt(static_cast<float>(shape.head_dim)), shape.window},
        heads_per_kv_(shape.heads_per_kv),
        cache_(backend, std::vector<uint8_t>(kBlocks * backend.kv_block_bytes(shape_), 0xff)) {}

  // A sequence of `length` tokens whose first `shared` are those of `parent`.
  void add(int parent, int shared, int length, Last last = {}) {
    Branch branch = parent < 0 ? Branch{} : branches_[parent];
    std::vector<KvCopy> copies;
    const int source = shared % kBlockTokens == 0 ? -1 : branch.blocks[shared / kBlockTokens];
    branch.blocks.resize(shared / kBlockTokens);
    while (std::ssize(branch.blocks) * kBlockTokens < length)
      branch.blocks.push_back(used_blocks_++ * 7 % kBlocks);
    if (source >= 0) copies.push_back({source, branch.blocks[shared / kBlockTokens], shared % kBlockTokens});

    const int fresh = length - shared;
    const auto keys = draw_heads(branch.keys, shared, length, true, last.key);
    const auto values = draw_heads(branch.values, shared, length, false, last.value);
    branch.queries.resize(static_cast<size_t>(shared) * query_size());
    std::ranges::copy(normals(random_, static_cast<size_t>(fresh) * query_size()),
                      std::back_inserter(branch.queries));

    std::vector<KvSlot> slots;
    for (int at = shared; at < length; ++at)
      slots.push_back({branch.blocks[at / kBlockTokens], at % kBlockTokens});
    const SequenceSpan span{0, fresh, shared, branch.blocks};
    backend_.prepare({{&span, 1}, slots, copies}, shape_, {});
    backend_.write_kv(cache(), kLayer, DeviceArray(backend_, keys).rows(fresh),
                      DeviceArray(backend_, values).rows(fresh));
    backend_.copy_kv(cache(), kLayer);
    branches_.push_back(std::move(branch));
  }

  struct Range {
    int branch;
    int first;
    int count;
  };

  // All the ranges in one step.
  std::vector<float> attend(const std::vector<Range>& ranges) { return attend(ranges, backend_); }

  // On another backend for the same memory.
  std::vector<float> attend(const std::vector<Range>& ranges, Backend& backend) {
    std::vector<SequenceSpan> spans;
    std::vector<float> queries;
    int rows = 0;
    for (const auto [branch, first, count] : ranges) {
      spans.push_back({rows, count, first, branches_[branch].blocks});
      const auto begin = branches_[branch].queries.begin() + ptrdiff_t{first} * query_size();
      queries.insert(queries.end(), begin, begin + ptrdiff_t{count} * query_size());
      rows += count;
    }
    const std::vector<KvSlot> slots(rows, {-1, 0});
    const DeviceArray out(backend_, std::vector<float>(queries.size(), kNan));
    backend.prepare({spans, slots, {}}, shape_, {&params_.window, 1});
    backend.attention(cache(), kLayer, params_, DeviceArray(backend_, queries).rows(rows), out.rows(rows));
    return out.download();
  }

  void check_against_float64(int index, int position, std::span<const float> out) const {
    const Branch& branch = branches_[index];
    const int dims = shape_.head_dim;
    for (int head = 0; head < query_size() / dims; ++head) {
      const int kv_start = head / heads_per_kv_ * dims;
      const std::vector<double> weights = softmax_weights(branch, position, head);
      for (int dim = 0; dim < dims; ++dim) {
        double sum = 0;
        for (int at = first_seen(position); at <= position; ++at)
          sum += weights[at] * branch.values[at * kv_size() + kv_start + dim];
        check_close(out[head * dims + dim], sum, tolerance());
      }
    }
  }

  // For a random gradient of the range's outputs.
  void check_backward(const Range& range) {
    const auto [index, first, count] = range;
    const Branch& branch = branches_[index];
    const int dims = shape_.head_dim;
    const std::vector<float> given = normals(random_, static_cast<size_t>(count) * query_size());
    std::vector<double> query_gradient(given.size());
    std::vector<double> kv_gradient(static_cast<size_t>(first + count) * 2 * kv_size());
    for (int row = 0; row < count; ++row) {
      for (int head = 0; head < query_size() / dims; ++head) {
        const int own = row * query_size() + head * dims;
        const int kv_start = head / heads_per_kv_ * dims;
        const std::vector<double> weights = softmax_weights(branch, first + row, head);
        std::vector<double> products(weights.size());  // of the output's gradient with each value
        for (int at = 0; at <= first + row; ++at) {
          for (int dim = 0; dim < dims; ++dim)
            products[at] += double{given[own + dim]} * branch.values[at * kv_size() + kv_start + dim];
        }
        const double mean = std::inner_product(weights.begin(), weights.end(), products.begin(), 0.0);
        for (int at = 0; at <= first + row; ++at) {
          const double score = weights[at] * (products[at] - mean) * params_.scale;
          for (int dim = 0; dim < dims; ++dim) {
            query_gradient[own + dim] += score * branch.keys[at * kv_size() + kv_start + dim];
            kv_gradient[2 * at * kv_size() + kv_start + dim] +=
                score * branch.queries[first * query_size() + own + dim];
            kv_gradient[(2 * at + 1) * kv_size() + kv_start + dim] += weights[at] * given[own + dim];
          }
        }
      }
    }

    const DeviceArray queries(backend_, branch.queries);
    const DeviceArray outputs(backend_, attend({range}));
    const DeviceArray output_gradient(backend_, given);
    const DeviceArray actual_queries(backend_, std::vector<float>(given.size(), kNan));
    const DeviceArray actual_kv(backend_, std::vector<float>(kv_gradient.size()));
    std::vector<int> kv_rows(first + count);
    std::iota(kv_rows.begin(), kv_rows.end(), 0);
    const PathSpan span{0, count, first, branch.blocks.data(), kv_rows.data()};
    backend_.training().prepare_backward({&span, 1});
    backend_.training().attention_backward(
        cache(), kLayer, params_,
        {queries.rows(static_cast<int>(branch.queries.size()) / query_size()).slice(first, count),
         outputs.rows(count), output_gradient.rows(count), actual_queries.rows(count),
         actual_kv.rows(first + count)});
    const auto check_all = [&](const std::vector<float>& actual, const std::vector<double>& expected) {
      for (size_t i = 0; i < expected.size(); ++i) check_close(actual[i], expected[i], 3 * tolerance());
    };
    check_all(actual_queries.download(), query_gradient);
    check_all(actual_kv.download(), kv_gradient);
  }

  int query_size() const { return kv_size() * heads_per_kv_; }

 private:
  static constexpr int kBlocks = 61;
  static constexpr int kLayer = 1;

  struct Branch {
    std::vector<int> blocks;
    std::vector<double> keys;  // these two as stored
    std::vector<double> values;
    std::vector<float> queries;
  };

  int kv_size() const { return shape_.kv_head_count * shape_.head_dim; }
  KvCache cache() const { return {cache_.data(), shape_}; }
  // Beside an int8 cache, queries and weights have 16 bits.
  double tolerance() const { return shape_.dtype == KvDType::kInt8 ? 5e-4 : 1e-5; }

  // Returns those of the positions from `shared` on, and puts what the cache should make of them into `all`.
  std::vector<float> draw_heads(std::vector<double>& all, size_t shared, size_t length, bool are_keys,
                                float last) {
    std::vector<float> drawn;
    all.resize(shared * kv_size());
    while (all.size() < length * kv_size()) {
      std::vector<float> head = normals(random_, shape_.head_dim, are_keys ? 2 : 1);
      if (last != 0 && all.size() + head.size() == length * kv_size()) head.back() = last;
      const std::vector<double> rounded = stored(head, shape_.dtype, are_keys);
      if (rounded.empty()) continue;
      std::ranges::copy(head, std::back_inserter(drawn));
      std::ranges::copy(rounded, std::back_inserter(all));
    }
    return drawn;
  }

  // In float64, of one query head over the positions up to its own. Those outside the window have none.
  std::vector<double> softmax_weights(const Branch& branch, int position, int head) const {
    const int dims = shape_.head_dim;
    std::vector<double> weights(position + 1);
    for (int at = first_seen(position); at <= position; ++at) {
      double score = 0;
      for (int dim = 0; dim < dims; ++dim) {
        score += double{branch.queries[position * query_size() + head * dims + dim]} *
                 branch.keys[at * kv_size() + head / heads_per_kv_ * dims + dim];
      }
      weights[at] = std::exp(score * params_.scale);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= total;
    return weights;
  }

  int first_seen(int position) const {
    return params_.window == 0 ? 0 : std::max(0, position - params_.window + 1);
  }

  Backend& backend_;
  KvShape shape_;
  AttentionParams params_;
  int heads_per_kv_;
  DeviceArray<uint8_t> cache_;
  Random random_{7};
  std::vector<Branch> branches_;
  int used_blocks_ = 0;
};

TEST_CASE("attention matches float64 on a tree, and each row has the bits that it has alone") {
  on_each_cache([](Backend& backend, KvDType dtype) {
    for (const Shape shape : {Shape{3, 3, 64, 0},
                              {2, 1, 10, 0},
                              {1, 7, 24, 0},
                              {1, 2, 136, 0},
                              {1, 3, 10, 1},
                              {2, 1, 18, 5},
                              {1, 4, 256, 16},
                              {1, 1, 7, 23},
                              {1, 7, 24, 64},
                              {1, 2, 10, 131}}) {
      INFO("head_dim ", shape.head_dim, ", window ", shape.window);
      Forest forest(backend, dtype, shape);
      forest.add(-1, 0, 149);
      forest.add(0, 128, 201);
      forest.add(1, 195, 197);
      forest.add(0, 67, 70);
      forest.add(-1, 0, 1);
      forest.add(0, 148, 150);
      const std::vector<Forest::Range> ranges = {{2, 196, 1}, {0, 55, 23}, {4, 0, 1},   {1, 190, 11},
                                                 {3, 69, 1},  {0, 0, 18},  {5, 149, 1}, {0, 148, 1}};
      const std::vector<float> together = forest.attend(ranges);
      auto row = together.begin();
      for (const auto [branch, first, count] : ranges) {
        for (int position = first; position < first + count; ++position, row += forest.query_size()) {
          const std::vector<float> out(row, row + forest.query_size());
          forest.check_against_float64(branch, position, out);
          REQUIRE(same_bits(out, forest.attend({{branch, position, 1}})));
        }
      }
    }
  });
}

TEST_CASE("attention has the same bits on any number of threads") {
  for (const KvDType dtype : kKvDTypes) {
    for (const Shape shape : {Shape{2, 6, 64, 0}, {1, 5, 77, 300}}) {
      const auto alone = best_cpu(1).make();
      Forest forest(*alone, dtype, shape);
      forest.add(-1, 0, 600);
      std::vector<Forest::Range> group = {{0, 3, 1}};
      for (int branch = 1; branch <= 9; ++branch) {
        forest.add(0, 520 + branch, 540);
        group.push_back({branch, 539 - branch % 3, 1 + branch % 3});
      }
      for (const auto& ranges : {{{0, 599, 1}}, {{0, 570, 9}}, {{0, 340, 40}}, group}) {
        const std::vector<float> expected = forest.attend(ranges);
        forest.check_against_float64(0, ranges[0].first, expected);
        for (const int threads : {2, 7, 64}) {
          INFO("KV type ", static_cast<int>(dtype), ", head_dim ", shape.head_dim, ", threads ", threads);
          REQUIRE(same_bits(forest.attend(ranges, *best_cpu(threads).make()), expected));
        }
      }
    }
  }
}

TEST_CASE("what the cache cannot hold reaches the positions that see it, as NaN, and no others") {
  on_each_cache([](Backend& backend, KvDType dtype) {
    std::vector<float> unfit = {kNan};
    if (dtype != KvDType::kF32) unfit.insert(unfit.end(), {kInf, -kInf});
    if (dtype == KvDType::kF16) unfit.insert(unfit.end(), {65520, -1e9F});
    if (dtype == KvDType::kBf16) unfit.push_back(-std::numeric_limits<float>::max());
    for (const float number : unfit) {
      for (const Last last : {Last{.key = number}, Last{.value = number}}) {
        INFO("key ", last.key, ", value ", last.value);
        Forest forest(backend, dtype, {1, 1, 16, 3});
        forest.add(-1, 0, 6, last);
        forest.add(0, 6, 12);
        const std::vector<float> out = forest.attend({{1, 0, 12}});
        for (int position = 0; position < 12; ++position) {
          const auto row = std::span(out).subspan(position * size_t{16}, 16);
          if (position >= 5 && position < 8) {
            CHECK(std::isnan(row.back()));
          } else {
            forest.check_against_float64(1, position, row);
          }
        }
      }
    }
  });
}

TEST_CASE("a cache holds the largest float16") {
  on_each_cache([](Backend& backend, KvDType dtype) {
    Forest forest(backend, dtype, {1, 1, 16, 0});
    forest.add(-1, 0, 1, {.key = -65519, .value = 65519});
    check_close(forest.attend({{0, 0, 1}}).back(), 65519, 17);
  });
}

TEST_CASE("a key and a value too small for a scale count as zeros") {
  on_each_cache([](Backend& backend, KvDType dtype) {
    for (const float tiny : {std::numeric_limits<float>::denorm_min(), 1e-37F, 1e-30F}) {
      INFO("of ", tiny);
      Forest forest(backend, dtype, {1, 1, 1, 0});
      forest.add(-1, 0, 1, {.key = tiny, .value = tiny});
      forest.add(0, 1, 3);
      for (int position = 0; position < 3; ++position)
        forest.check_against_float64(1, position, forest.attend({{1, position, 1}}));
    }
  });
}

TEST_CASE("the gradient of attention matches float64, with any window") {
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    const auto backend = cpu::make_backend(set, 3);
    for (const KvDType dtype : kKvDTypes) {
      for (const int window : {0, 1, 5, 16, 23, 70}) {
        INFO("on ", set.name, ", KV type ", static_cast<int>(dtype), ", window ", window);
        Forest forest(*backend, dtype, {2, window % 2 == 0 ? 1 : 3, window == 16 ? 37 : 18, window});
        forest.add(-1, 0, 90);
        forest.add(0, 67, 131);
        forest.check_backward({0, 0, 37});
        forest.check_backward({1, 67, 64});
      }
    }
  }
}

TEST_CASE("KV copies act in order, and leave the other positions of their targets alone") {
  on_each_cache([](Backend& backend, KvDType dtype) {
    constexpr int kRows = 6 * kBlockTokens;
    const KvShape shape{1, 2, 19, dtype};
    Random random(1);
    const DeviceArray tokens(backend, normals(random, size_t{kRows} * 4 * shape.head_dim));
    // The cache, once slot i has been given token sources[i] and the copies are made.
    const auto fill = [&](const std::vector<int>& sources, const std::vector<KvCopy>& copies) {
      const DeviceArray cache(backend, std::vector<uint8_t>(6 * backend.kv_block_bytes(shape)));
      const DeviceArray gathered(backend, tokens.download());
      const Rows rows = gathered.rows(kRows);
      backend.gather(tokens.rows(kRows), DeviceArray(backend, sources).data(), rows);
      std::vector<KvSlot> slots(kRows);
      for (int row = 0; row < kRows; ++row) slots[row] = {row / kBlockTokens, row % kBlockTokens};
      backend.prepare({{}, slots, copies}, shape, {});
      const int half = rows.cols / 2;
      backend.write_kv({cache.data(), shape}, 0, rows.columns(0, half), rows.columns(half, half));
      backend.copy_kv({cache.data(), shape}, 0);
      return cache.download();
    };
    std::vector<int> sources(kRows);
    std::iota(sources.begin(), sources.end(), 0);
    const std::vector<KvCopy> copies = {{0, 1, 7}, {0, 2, 15}, {1, 3, 9}, {4, 1, 2}, {5, 3, 1}};
    const std::vector<uint8_t> copied = fill(sources, copies);
    for (const auto [source, target, count] : copies) {
      for (int i = 0; i < count; ++i) sources[target * kBlockTokens + i] = sources[source * kBlockTokens + i];
    }
    CHECK(same_bits(copied, fill(sources, {})));
  });
}

TEST_CASE("the plan reads a shared segment once, at every level of the tree") {
  const std::vector<std::vector<int>> tables = {{0, 1, 2, 3, 4, 5, 6, 7, 20},
                                                {0, 1, 2, 3, 8, 9, 10, 11, 21},
                                                {0, 1, 2, 3, 4, 5, 6, 7, 22},
                                                {0, 1, 2, 3, 8, 9, 10, 11, 23}};
  std::vector<SequenceSpan> spans;
  spans.reserve(tables.size());
  for (int row = 0; row < 4; ++row) spans.push_back({row, 1, 130, tables[row]});
  AttentionPlan plan;
  plan.build(spans);
  const auto count_readers = [&](int window) {
    std::vector<int> readers;
    RunFinder finder(plan.rows(), window, segments_of(plan.rows(), window));
    for (AttentionRun run{}; finder.next(run);) readers.push_back(run.row_count);
    return readers;
  };
  CHECK(count_readers(0) == std::vector<int>{4, 2, 2, 1, 1, 1, 1});
  // With a window of 67 the rows begin at position 64, and with one of 3 at 128.
  for (const auto& [window, runs] : {std::pair{68, 7}, {67, 6}, {4, 6}, {3, 4}})
    CHECK(std::ssize(count_readers(window)) == runs);
}

TEST_CASE("many threads divide one sequence, and keep together the rows that share") {
  const KvShape shape{1, 2, 128};
  // Sequences of 4,096 positions, which differ in their last block.
  const auto check = [&](int sequences, int rows, int threads, int least_tasks, int least_rows) {
    std::vector<std::vector<int>> tables(sequences, std::vector<int>(256));
    std::vector<SequenceSpan> spans(sequences);
    for (int i = 0; i < sequences; ++i) {
      std::iota(tables[i].begin(), tables[i].end(), 0);
      tables[i].back() += i;
      spans[i] = {i * rows, rows, 4096 - rows, tables[i]};
    }
    AttentionPlan plan;
    plan.build(spans);
    cpu::AttentionSchedule schedule;
    schedule.build(plan, shape, 6, 0, threads);
    for (const cpu::AttentionWork& work : {schedule.scores(), schedule.outputs()}) {
      CHECK(work.task_count * shape.kv_head_count >= least_tasks);
      for (const cpu::AttentionTask& task : std::span(work.tasks, work.task_count))
        CHECK(task.group.row_count >= least_rows);
    }
  };
  check(1, 1, 64, 64, 1);
  check(1, 1, 128, 96, 1);
  check(1, 16, 128, 128, 16);
  check(16, 1, 128, 128, 2);
}

TEST_CASE("a GPU refuses a cache of another type than float32") {
  for (const Device& device : cuda_devices()) {
    for (const KvDType dtype : std::span(kKvDTypes).subspan(1))
      CHECK_THROWS_WITH(device.make()->kv_block_bytes({1, 1, 16, dtype}), doctest::Contains("kvDtype: f32"));
  }
}

}  // namespace
}  // namespace coppice::test
