#include "codegen/library/image.h"

#include <cstring>
#include <utility>

namespace onnx2so::codegen {

constexpr size_t kWord = sizeof(void*);

size_t Image::newArray() {
  arrays_.emplace_back();
  return arrays_.size() - 1;
}

size_t Image::arrayAt(const void* pointer) {
  const auto [entry, isNew] = targets_.try_emplace(pointer);
  if (isNew) entry->second = newArray();
  return std::get<size_t>(entry->second);
}

void* Image::extend(size_t array, size_t bytes) {
  void* element = std::memset(memory_.allocate(bytes, kWord), 0, bytes);
  arrays_[array].emplace_back(static_cast<const std::byte*>(element), bytes);
  return element;
}

void Image::setString(const char*& pointer, const std::string& text) {
  const auto [entry, isNew] = strings_.try_emplace(text);
  if (isNew) {
    entry->second = newArray();
    text.copy(static_cast<char*>(extend(entry->second, text.size() + 1)), text.size());
  }
  targets_[&pointer] = entry->second;
}

DataObject Image::toObject(const std::string& symbol) const {
  std::string contents;
  std::vector<int64_t> starts;
  std::vector<std::pair<int64_t, const Target*>> pointers;
  for (const Array& array : arrays_) {
    contents.resize(runtime::alignUp(contents.size(), kWord));
    starts.push_back(std::ssize(contents));
    for (const std::span<const std::byte> element : array) {
      for (size_t offset = 0; offset < element.size(); offset += kWord) {
        const auto target = targets_.find(&element[offset]);
        if (target != targets_.end())
          pointers.emplace_back(contents.size() + offset, &target->second);
      }
      contents.append(reinterpret_cast<const char*>(element.data()), element.size());
    }
  }

  DataObject object{.section = ".data.rel.ro", .symbol = symbol, .contents = std::move(contents)};
  for (const auto& [offset, target] : pointers) {
    if (const auto* array = std::get_if<size_t>(target)) {
      object.pointers.push_back({offset, symbol, starts[*array]});
    } else {
      object.pointers.push_back({offset, std::get<std::string>(*target)});
    }
  }
  return object;
}

}  // namespace onnx2so::codegen
