// The two functions by which onnxruntime knows a plugin.

#include "driver/manifest.h"
#include "provider/provider.h"
#include "provider/status.h"

namespace onnx2so::provider {
namespace {

struct Factory : ort::EpFactory {
  /// The provider has the name under which the library was registered.
  explicit Factory(const char* registeredName) : name(registeredName) {
    getName = [](const EpFactory* self) { return static_cast<const Factory*>(self)->name.c_str(); };
    getVendor = [](const EpFactory*) { return "onnx2so"; };
    getVendorId = [](const EpFactory*) { return 0U; };
    getVersion = [](const EpFactory*) { return driver::version(); };
    getSupportedDevices = listDevices;
    createEp = [](EpFactory* self, const ort::Device* const*, const ort::KeyValuePairs* const*,
                  size_t, const ort::SessionOptions* session, const ort::Logger* logger,
                  ort::Ep** made) {
      return statusOf(
          [&] { *made = new Provider(static_cast<Factory*>(self)->name, session, logger); });
    };
    releaseEp = [](EpFactory*, ort::Ep* done) { delete static_cast<Provider*>(done); };
    // Its tensors are in the host's memory, which onnxruntime manages.
    createAllocator = [](EpFactory*, const ort::MemoryInfo*, const ort::KeyValuePairs*,
                         ort::Allocator** made) -> ort::Status* {
      *made = nullptr;
      return nullptr;
    };
    releaseAllocator = [](EpFactory*, ort::Allocator*) {};
    createDataTransfer = [](EpFactory*, void** made) -> ort::Status* {
      *made = nullptr;
      return nullptr;
    };
    isStreamAware = [](const EpFactory*) { return false; };
  }

  static ort::Status* listDevices(EpFactory* self, const ort::Device* const* devices, size_t count,
                                  ort::EpDevice** served, size_t room, size_t* servedCount) {
    return statusOf([&] {
      *servedCount = 0;
      for (const ort::Device* device : std::span(devices, count)) {
        if (ort::kDeviceType(device) != ort::kCpuDevice || room == 0) continue;
        ort::kCreateEpDevice(self, device, nullptr, nullptr, served);
        *servedCount = 1;
        return;
      }
    });
  }

  std::string name;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): onnxruntime sets the names.
extern "C" ort::Status* CreateEpFactories(const char* name, const ort::ApiBase* host,
                                          const ort::Logger* /*logger*/, ort::EpFactory** factories,
                                          size_t room, size_t* count) {
  ort::adopt(*host);
  return statusOf([&] {
    if (host->getApi(ort::kPluginVersion) == nullptr)
      throw driver::UsageError("the provider needs onnxruntime 1.24 or later");
    *count = std::min<size_t>(room, 1);
    if (room > 0) factories[0] = new Factory(name);
  });
}

extern "C" ort::Status* ReleaseEpFactory(ort::EpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace onnx2so::provider
