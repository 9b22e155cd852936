#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/kv_layout.h"
#include "support.h"

namespace coppice::test {
namespace {

// Sequences that fork from one another at any token, in a cache that starts out as NaN.
class Forest {
 public:
  Forest(Backend& backend, int kv_heads, int heads_per_kv, int head_dim, int window = 0)
      : backend_(backend),
        shape_{2, kv_heads, head_dim},
        params_{0.9F / std::sqrt(static_cast<float>(head_dim)), window},
        heads_per_kv_(heads_per_kv),
        cache_(backend, std::vector<float>(kBlocks * backend.kv_block_bytes(shape_) / sizeof(float), kNan)) {}

  // A sequence of `length` tokens whose first `shared` are those of `parent`.
  void add(int parent, int shared, int length, float last_value = 1) {
    Branch branch = parent < 0 ? Branch{} : branches_[parent];
    std::vector<KvCopy> copies;
    const int source = shared % kBlockTokens == 0 ? -1 : branch.blocks[shared / kBlockTokens];
    branch.blocks.resize(shared / kBlockTokens);
    while (std::ssize(branch.blocks) * kBlockTokens < length)
      branch.blocks.push_back(used_blocks_++ * 7 % kBlocks);
    if (source >= 0) copies.push_back({source, branch.blocks[shared / kBlockTokens], shared % kBlockTokens});

    const int fresh = length - shared;
    const auto keys = normals(random_, static_cast<size_t>(fresh) * kv_size(), 2);
    auto values = normals(random_, keys.size());
    values.back() = last_value;
    const auto extend = [&](std::vector<float>& all, const std::vector<float>& added, int width) {
      all.resize(static_cast<size_t>(shared) * width);
      all.insert(all.end(), added.begin(), added.end());
    };
    extend(branch.keys, keys, kv_size());
    extend(branch.values, values, kv_size());
    extend(branch.queries, normals(random_, static_cast<size_t>(fresh) * query_size()), query_size());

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
  std::vector<float> attend(const std::vector<Range>& ranges) {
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
    backend_.prepare({spans, slots, {}}, shape_, {&params_.window, 1});
    backend_.attention(cache(), kLayer, params_, DeviceArray(backend_, queries).rows(rows), out.rows(rows));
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
        check_close(out[head * dims + dim], sum, 1e-5);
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
    const auto check_all = [](const std::vector<float>& actual, const std::vector<double>& expected) {
      for (size_t i = 0; i < expected.size(); ++i) check_close(actual[i], expected[i], 3e-5);
    };
    check_all(actual_queries.download(), query_gradient);
    check_all(actual_kv.download(), kv_gradient);
  }

  int query_size() const { return kv_size() * heads_per_kv_; }

 private:
  static constexpr int kBlocks = 41;
  static constexpr int kLayer = 1;

  struct Branch {
    std::vector<int> blocks;
    std::vector<float> keys;
    std::vector<float> values;
    std::vector<float> queries;
  };

  int kv_size() const { return shape_.kv_head_count * shape_.head_dim; }
  KvCache cache() const { return {cache_.data(), shape_}; }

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
  DeviceArray<float> cache_;
  Random random_{7};
  std::vector<Branch> branches_;
  int used_blocks_ = 0;
};

TEST_CASE("attention matches float64 on a tree, and each row has the bits that it has alone") {
  struct Shape {
    int kv_heads, heads_per_kv, head_dim, window;
  };
  on_each_device([](Backend& backend, const Device&) {
    for (const Shape shape : {Shape{3, 3, 64, 0},
                              {2, 1, 10, 0},
                              {1, 7, 24, 0},
                              {1, 2, 136, 0},
                              {1, 3, 10, 1},
                              {2, 1, 18, 5},
                              {1, 4, 256, 16},
                              {1, 1, 10, 23},
                              {1, 7, 24, 64},
                              {1, 2, 10, 131}}) {
      INFO("head_dim ", shape.head_dim, ", window ", shape.window);
      Forest forest(backend, shape.kv_heads, shape.heads_per_kv, shape.head_dim, shape.window);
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

TEST_CASE("a NaN value does not reach the positions before it") {
  on_each_backend([](Backend& backend) {
    Forest forest(backend, 1, 1, 16);
    forest.add(-1, 0, 5, kNan);
    const std::vector<float> out = forest.attend({{0, 0, 5}});
    for (int position = 0; position < 4; ++position) {
      forest.check_against_float64(0, position, std::span(out).subspan(position * size_t{16}));
    }
    CHECK(std::isnan(out.back()));
  });
}

TEST_CASE("a NaN value does not reach the positions whose windows have passed it") {
  on_each_backend([](Backend& backend) {
    Forest forest(backend, 1, 1, 16, 3);
    forest.add(-1, 0, 5, kNan);
    forest.add(0, 5, 12);
    const std::vector<float> out = forest.attend({{1, 0, 12}});
    for (int position = 0; position < 12; ++position) {
      const auto row = std::span(out).subspan(position * size_t{16}, 16);
      if (position >= 4 && position < 7) {
        CHECK(std::isnan(row.back()));
      } else {
        forest.check_against_float64(1, position, row);
      }
    }
  });
}

TEST_CASE("the gradient of attention matches float64, with any window") {
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    const auto backend = cpu::make_backend(set, 3);
    for (const int window : {0, 1, 5, 16, 23, 70}) {
      INFO("on ", set.name, ", window ", window);
      Forest forest(*backend, 2, window % 2 == 0 ? 1 : 3, 18, window);
      forest.add(-1, 0, 90);
      forest.add(0, 67, 131);
      forest.check_backward({0, 0, 37});
      forest.check_backward({1, 67, 64});
    }
  }
}

TEST_CASE("KV copies act in order, and leave the other positions of their targets alone") {
  on_each_backend([](Backend& backend) {
    const KvShape shape{1, 2, 10};
    const KvLayout layout = float32_layout(shape);
    Random random(1);
    std::vector<float> expected = normals(random, 6 * layout.block_floats());
    const DeviceArray cache(backend, expected);
    const std::vector<KvCopy> copies = {{0, 1, 7}, {0, 2, 15}, {1, 3, 9}, {4, 1, 2}, {5, 3, 1}};
    backend.prepare({{}, {}, copies}, shape, {});
    backend.copy_kv({cache.data(), shape}, 0);

    const KvLayer host{expected.data(), layout, 0};
    for (const auto [source, target, tokens] : copies) {
      for (int head = 0; head < layout.kv_head_count; ++head) {
        for (size_t i = 0; i < layout.key_floats(); i += kBlockTokens) {
          std::copy_n(host.keys(source, head) + i, tokens, host.keys(target, head) + i);
        }
        std::copy_n(host.values(source, head), tokens * layout.value_dim(), host.values(target, head));
      }
    }
    CHECK(same_bits(cache.download(), expected));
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
  plan.build(spans, 32, 0);
  const AttentionWork work = plan.work();
  REQUIRE(work.group_count == 1);
  std::vector<int> readers;
  readers.reserve(work.groups[0].run_count);
  for (int run = 0; run < work.groups[0].run_count; ++run) readers.push_back(work.runs[run].row_count);
  CHECK(readers == std::vector<int>{4, 2, 2, 1, 1, 1, 1});

  // With a window of 67 the rows begin at position 64, and with one of 3 at 128.
  for (const auto& [window, runs] : {std::pair{68, 7}, {67, 6}, {4, 6}, {3, 4}}) {
    plan.build(spans, 32, window);
    CHECK(plan.work().groups[0].run_count == runs);
  }
}

TEST_CASE("a cache of another dtype than float32 is refused") {
  on_each_backend([](Backend& backend) {
    CHECK_THROWS_WITH(backend.kv_block_bytes({1, 1, 16, DType::kF16}), doctest::Contains("float32"));
  });
}

}  // namespace
}  // namespace coppice::test
