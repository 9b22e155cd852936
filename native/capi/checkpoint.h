// From a coppice_checkpoint to what native/model takes.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "capi/arguments.h"
#include "model/peft.h"

namespace coppice::capi {

std::shared_ptr<const ModelConfig> read_config(const coppice_checkpoint& checkpoint);

// Borrows the tensors in memory, and remembers the state of the files that hold the others.
class CheckpointTensors {
 public:
  explicit CheckpointTensors(const coppice_checkpoint& checkpoint);

  const StoredTensors& stored() const { return stored_; }
  // A trainer may save its next checkpoint over the one that is being read.
  void require_unchanged() const;

 private:
  struct FileStamp {
    uint64_t inode;
    int64_t size;
    int64_t modified;

    bool operator==(const FileStamp&) const = default;
  };
  static FileStamp read_stamp(const std::string& path);
  StoredTensor convert(const std::string& name, const coppice_tensor& given);

  StoredTensors stored_;
  std::map<std::string, FileStamp> stamps_;
};

// Its matrices, read and stacked.
WeightSources read_adapter(const ModelConfig& model, const coppice_checkpoint& checkpoint);

}  // namespace coppice::capi
