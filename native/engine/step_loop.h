#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/output_processor.h"
#include "engine/request_queue.h"
#include "engine/scheduler.h"
#include "engine/speculator.h"
#include "model/decoder.h"

namespace coppice {

struct EngineOptions {
  // Default: half the memory left after the weights, or less for a tiny model.
  std::optional<size_t> cache_bytes;
  SchedulerLimits limits;
  TokenTexts texts;
  Speculation speculation = Speculation::kWhereItPays;
};

struct EngineStats {
  SchedulerCounts counts;
  int64_t generated_tokens;
  int64_t steps;
  size_t running_sequences;
  size_t waiting_sequences;
  SchedulerLimits limits;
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

  void submit(RequestId id, Request request);
  void abort(RequestId id);  // does nothing if the request has finished

  bool idle() const { return started_.empty() || (!queue_.allows_steps() && !cancelled_some_); }
  void step();
  std::vector<Event> take_events();

  EngineStats stats() const;
  const std::shared_ptr<const Weights>& weights() const { return weights_; }
  void verify() const { scheduler_.verify(); }

 private:
  int count_blocks(std::optional<size_t> cache_bytes) const;
  void check(const SequenceGroup::Work& work) const;
  void check_length(size_t length, const char* subject) const;
  void add_work(RequestId id, SequenceGroup::Work work);
  void drain_queue();
  bool try_apply(Control& control);
  void start_held_work();
  void run_step();
  void retire();
  void report_progress(SequenceGroup& group);
  void finish(SequenceGroup& group);

  std::unique_ptr<Backend> backend_;
  ModelSpec spec_;
  size_t block_bytes_;
  std::shared_ptr<const Weights> weights_;
  int version_ = 0;
  SchedulerLimits limits_;
  Decoder decoder_;
  int cache_blocks_;
  int max_length_;  // of a sequence
  Scheduler scheduler_;
  Buffer cache_;
  OutputProcessor outputs_;
  Speculator speculator_;

  RequestQueue queue_;
  std::unordered_map<RequestId, std::unique_ptr<SequenceGroup>> started_;
  std::vector<Event> events_;
  std::vector<Sequence*> retired_;
  bool cancelled_some_ = false;
  int64_t steps_ = 0;
};

}  // namespace coppice
