// What every layer of a pass computes with. All of it is borrowed.
#pragma once

#include <span>

#include "kernels/backend.h"
#include "model/adapter.h"
#include "model/buffers.h"

namespace coppice {

struct ForwardPass {
  Backend& backend;
  const Workspace& buffers;
  KvCache cache;
  std::span<const AdapterRun> adapter_runs;
  const SavedActivations* saved;  // null unless a backward pass follows

  void save(ActivationId id, const Rows& rows) const {
    if (saved) backend.gather(rows, nullptr, saved->at(id));
  }
};

// The gradients of the keys and values along one path of a token tree, each row as [keys | values].
struct KvGradients {
  Rows all;  // [layer][row]
  int rows_per_layer;

  Rows layer(int index) const { return all.slice(index * rows_per_layer, rows_per_layer); }
};

// Base weights are frozen, and are read as the engine packed them.
struct BackwardPass {
  Backend& backend;
  TrainingOps& training;
  const Workspace& buffers;
  KvCache cache;
  SavedActivations saved;  // a layer may overwrite its own
  const Adapter& adapter;
  std::span<const LowRankGradient> adapter_gradients;  // by slot
  KvGradients kv_gradients;
  int first_kv_row;  // that of the pass's first row; the others follow it
};

}  // namespace coppice
