#pragma once

#include <memory>

#include "api/client.h"
#include "capi/arguments.h"

// NOLINTBEGIN(readability-identifier-naming): C's names
struct coppice_engine {
  std::shared_ptr<coppice::api::Client> client;
};

struct coppice_adapter {
  std::shared_ptr<const coppice::api::Client> owner;
  coppice::api::VersionedAdapter loaded;
};
// NOLINTEND(readability-identifier-naming)
