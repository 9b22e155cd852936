#include <sys/file.h>

#include <cerrno>
#include <system_error>

#include "binding/exports.h"
#include "binding/values.h"

namespace coppice::binding {
namespace {

// flock(2), which Node lacks. False if someone else holds the lock. Closing the file releases it.
Napi::Value try_lock(const Napi::Object& arguments) {
  const bool is_locked = flock(int_at(arguments, "fd"), LOCK_EX | LOCK_NB) == 0;
  const int cause = errno;
  if (!is_locked && cause != EWOULDBLOCK) throw Error("IO_ERROR", std::generic_category().message(cause));
  return Napi::Boolean::New(arguments.Env(), is_locked);
}

}  // namespace

void export_lock(Napi::Object exports) { export_function(exports, "tryLock", try_lock); }

}  // namespace coppice::binding
