#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/gate.h"
#include "engine/readout.h"
#include "engine/scheduler.h"
#include "model/decoder.h"

namespace coppice {

struct EngineOptions {
  std::optional<size_t>
      cache_bytes;  // default: half the memory left after the weights, or less for a tiny model
  SchedulerLimits limits;
  TokenTexts texts;
};

struct EngineStats {
  SchedulerCounts counts;
  int64_t generated_tokens;
  int64_t steps;
  size_t running_sequences;
  size_t waiting_sequences;
  size_t weight_bytes;
  size_t block_bytes;
  int total_blocks;
  int held_blocks;
  int idle_blocks;
  int free_blocks;
};

// A model, its cache and its requests, advanced one step at a time by a single thread.
class StepLoop {
 public:
  StepLoop(std::unique_ptr<Backend> backend, const ModelSpec& spec, const WeightSources& sources,
           EngineOptions options);

  void submit(std::unique_ptr<Request> request);
  void abort(uint64_t id);  // does nothing if the request has finished

  bool idle() const { return requests_.empty() || (!gate_.allows_steps() && !cancelled_some_); }
  void step();
  std::vector<std::unique_ptr<Request>> take_finished();  // and news of those that stream

  EngineStats stats() const;
  const std::shared_ptr<const Weights>& weights() const { return weights_; }
  void verify() const { scheduler_.verify(); }

 private:
  int count_blocks(const EngineOptions& options) const;
  void check(const Request& request) const;
  int max_length() const;
  void add_work(std::unique_ptr<Request> request);
  void open_gate();
  void swap_weights(Request& update);
  void run_step();
  void retire();

  std::unique_ptr<Backend> backend_;
  ModelSpec spec_;
  size_t block_bytes_;
  std::shared_ptr<const Weights> weights_;
  int version_ = 0;
  Decoder decoder_;
  Scheduler scheduler_;
  Buffer cache_;
  Readout readout_;

  Gate gate_;
  std::unordered_map<uint64_t, std::unique_ptr<Request>> requests_;  // those that have started
  std::vector<std::unique_ptr<Request>> finished_;
  std::vector<Sequence*> retired_;
  bool cancelled_some_ = false;
  int64_t steps_ = 0;
};

}  // namespace coppice
