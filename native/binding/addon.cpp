#include "binding/exports.h"

namespace {

Napi::Object initialize(Napi::Env /*env*/, Napi::Object exports) {
  coppice::binding::export_device(exports);
  coppice::binding::export_sampling(exports);
  coppice::binding::export_gaussian(exports);
  coppice::binding::export_losses(exports);
  coppice::binding::export_model(exports);
  coppice::binding::export_engine(exports);
  coppice::binding::export_learner(exports);
  coppice::binding::export_control(exports);
  coppice::binding::export_bench(exports);
  coppice::binding::export_ceilings(exports);
  coppice::binding::export_task_trace(exports);
  coppice::binding::export_lock(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(coppice, initialize)
