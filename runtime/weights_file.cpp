#include "runtime/weights_file.h"

#include "runtime/os.h"

namespace onnx2so::runtime {
namespace {

struct {
  os::Mutex mutex;
  int64_t users = 0;
  Extent mapping{};
} sharedWeights;

/// Null if it is the library's own.
const char* complaintAbout(Extent mapping, const WeightsFile& file) {
  if (mapping.start == nullptr) return file.whenMissing;
  const char* end = static_cast<const char*>(mapping.start) + mapping.bytes;
  bool hasDigest = mapping.bytes >= WeightsFile::kDigestBytes, isOwn = hasDigest;
  for (int64_t k = 0; hasDigest && k < WeightsFile::kDigestBytes; ++k) {
    const char digit = end[k - WeightsFile::kDigestBytes];
    hasDigest = (digit >= '0' && digit <= '9') || (digit >= 'a' && digit <= 'f');
    isOwn &= digit == file.digest[k];
  }
  const int64_t missing = file.weightBytes + WeightsFile::kDigestBytes - mapping.bytes;
  if (isOwn && missing == 0) return nullptr;
  return !hasDigest && missing > 0 ? file.whenTruncated : file.whenForeign;
}

}  // namespace
}  // namespace onnx2so::runtime

const char* onnx2so_join_weights(const onnx2so::runtime::WeightsFile& file, const char*& message) {
  namespace runtime = onnx2so::runtime;
  auto& [mutex, users, mapping] = runtime::sharedWeights;
  const runtime::os::Lock lock(mutex);
  if (users == 0) {
    mapping = runtime::os::mapBesideLibrary(&file, file.name);
    if (const char* complaint = runtime::complaintAbout(mapping, file)) {
      if (mapping.start != nullptr) runtime::os::unmap(mapping);
      message = complaint;
      return nullptr;
    }
  }
  ++users;
  return static_cast<const char*>(mapping.start);
}

void onnx2so_quit_weights() {
  auto& [mutex, users, mapping] = onnx2so::runtime::sharedWeights;
  const onnx2so::runtime::os::Lock lock(mutex);
  if (--users == 0) onnx2so::runtime::os::unmap(mapping);
}
