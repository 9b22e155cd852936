#include "learner/tree_pass.h"

#include <algorithm>
#include <climits>
#include <tuple>

#include "core/error.h"

namespace coppice::learner {
namespace {

int count_saved_rows(size_t activation_bytes, size_t row_floats) {
  return static_cast<int>(std::clamp<size_t>(activation_bytes / sizeof(float) / row_floats, 1, INT_MAX));
}

// Half of the saved rows are for the current micro-batch, and half for the prefixes that wait. More than 512
// are no faster.
int count_batch_rows(int saved_rows) { return std::clamp(saved_rows / 2, 1, 512); }

}  // namespace

TreePass::TreePass(const PassInputs& inputs, std::span<const Target> targets,
                   std::span<loss::RowValues> values, const PassGradients* gradients)
    : inputs_(inputs),
      gradients_(gradients),
      saved_row_floats_(inputs.weights.network.memory.saved_row_floats),
      max_saved_rows_(gradients ? count_saved_rows(inputs.activation_bytes, saved_row_floats_) : INT_MAX),
      tree_(inputs.sequences, targets, count_batch_rows(max_saved_rows_)),
      schedule_(schedule_tree(tree_.nodes(), count_batch_rows(max_saved_rows_), max_saved_rows_)),
      decoder_(inputs.backend, inputs.weights.spec, schedule_.batch_rows),
      head_(inputs.backend, inputs.weights, inputs.head, schedule_.batch_rows, values),
      cache_(inputs.backend.allocate(schedule_.blocks *
                                     inputs.backend.kv_block_bytes(inputs.weights.spec.kv_shape()))),
      saved_(
          inputs.backend.allocate(gradients ? sizeof(float) * schedule_.saved_rows * saved_row_floats_ : 0)),
      residual_gradient_(inputs.backend, gradients ? schedule_.batch_rows : 0,
                         inputs.weights.spec.hidden_size),
      tables_(tree_.nodes().size()) {
  if (!gradients) return;
  backward_decoder_.emplace(inputs.backend, inputs.weights, *inputs.adapter, gradients->adapter,
                            schedule_.batch_rows, schedule_.kv_rows);
}

void TreePass::run(PassCounts& counts) {
  for (const auto& [action, batch] : schedule_.entries) {
    if (inputs_.is_cancelled()) throw Error("ABORTED", "the step was aborted; the adapter is as it was");
    if (action == Action::kForward) {
      assign_memory(batch);
      forward(batch);
      counts.forward_tokens += batch.rows;
      if (backward_decoder_) {
        backward_decoder_->clear_kv_gradients(batch.first_kv_row, batch.rows);
      } else {
        head_.run(decoder_.residual(batch.rows), list_predictions(batch), nullptr, {});
      }
    } else if (action == Action::kRecompute) {
      forward(batch);
      counts.recomputed_tokens += batch.rows;
    } else {
      if (backward_decoder_) {
        backward(*backward_decoder_, batch);
        counts.backward_tokens += batch.rows;
      }
      std::fill(tables_.begin() + batch.first_node, tables_.begin() + batch.end_node, PathTables{});
    }
  }
}

void TreePass::assign_memory(const MicroBatch& batch) {
  int block = batch.first_block;
  int kv_row = batch.first_kv_row;
  for (int index = batch.first_node; index < batch.end_node; ++index) {
    const TreeNode& node = tree_.nodes()[index];
    PathTables& tables = tables_[index];
    if (node.parent >= 0) tables = tables_[node.parent];
    tables.blocks.resize(node.begin / kBlockTokens);
    for (int i = 0; i < count_blocks(node); ++i) tables.blocks.push_back(block++);
    for (int i = 0; i < node.rows(); ++i) tables.kv_rows.push_back(kv_row++);
  }
}

void TreePass::forward(const MicroBatch& batch) {
  std::vector<int> tokens;
  std::vector<int> positions;
  std::vector<KvSlot> slots;
  std::vector<SequenceSpan> spans;
  std::vector<KvCopy> copies;
  for (int index = batch.first_node; index < batch.end_node; ++index) {
    const TreeNode& node = tree_.nodes()[index];
    const std::vector<int>& blocks = tables_[index].blocks;
    spans.push_back({static_cast<int>(tokens.size()), node.rows(), node.begin, blocks});
    if (const int shared = node.begin % kBlockTokens; shared > 0) {
      copies.push_back({tables_[node.parent].blocks.back(), blocks[node.begin / kBlockTokens], shared});
    }
    for (int position = node.begin; position < node.end; ++position) {
      tokens.push_back(tree_.paths()[node.first_path].inputs[position]);
      positions.push_back(position);
      slots.push_back({blocks[position / kBlockTokens], position % kBlockTokens});
    }
  }

  const AdapterRun run{inputs_.adapter, 0, batch.rows};
  const DecoderInput input{tokens, positions, {}, {spans, slots, copies}, {&run, inputs_.adapter ? 1U : 0U},
                           true};
  if (!gradients_) return decoder_.forward(inputs_.weights, input, cache());
  const SavedActivations saved = saved_activations(batch);
  decoder_.forward(inputs_.weights, input, cache(), &saved);
}

void TreePass::backward(BackwardDecoder& decoder, const MicroBatch& batch) {
  std::vector<PathSpan> spans;
  int row = 0;
  for (int index = batch.first_node; index < batch.end_node; ++index) {
    const TreeNode& node = tree_.nodes()[index];
    spans.push_back(
        {row, node.rows(), node.begin, tables_[index].blocks.data(), tables_[index].kv_rows.data()});
    row += node.rows();
  }
  const SavedActivations saved = saved_activations(batch);
  const Rows gradient = residual_gradient_.first(batch.rows);
  head_.run(saved.at(inputs_.weights.network.saved_output), list_predictions(batch), &gradients_->tokens,
            gradient);
  decoder.backward(saved, spans, cache(), batch.first_kv_row, gradient);
}

std::vector<Prediction> TreePass::list_predictions(const MicroBatch& batch) const {
  std::vector<Prediction> predictions;
  int first_row = 0;
  for (int index = batch.first_node; index < batch.end_node; ++index) {
    const TreeNode& node = tree_.nodes()[index];
    for (int path = node.first_path; path < node.end_path; ++path) {
      const auto targets = tree_.paths()[path].targets;
      const auto from = [&](int position) {
        return std::ranges::lower_bound(targets, position, {}, &Target::position);
      };
      for (const auto& [sequence, position, token] : std::span(from(node.begin), from(node.end))) {
        predictions.push_back({first_row + position - node.begin,
                               inputs_.packing.rows[token],
                               {inputs_.sequences[sequence][position + 1], token, sequence}});
      }
    }
    first_row += node.rows();
  }
  std::ranges::sort(predictions, {}, [&](const Prediction& each) {
    return std::tuple(each.row, inputs_.head.temperatures[each.offset], each.token.index);
  });
  return predictions;
}

SavedActivations TreePass::saved_activations(const MicroBatch& batch) const {
  return {static_cast<float*>(saved_.get()) + batch.first_saved_row * saved_row_floats_, batch.rows};
}

}  // namespace coppice::learner
