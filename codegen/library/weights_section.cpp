#include "codegen/library/weights_section.h"

#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Object/ObjectFile.h>

#include <algorithm>
#include <span>

#include "ir/error.h"
#include "runtime/support.h"

namespace onnx2so::codegen {
namespace {

namespace elf = llvm::ELF;

/// An empty section would get no segment.
constexpr uint64_t kPlaceholderBytes = runtime::kAlignment;

template <class Entry>
std::span<Entry> tableIn(std::string& file, uint64_t offset, uint64_t count) {
  return {reinterpret_cast<Entry*>(&file[offset]), count};
}

/// Makes the headers of `file` describe it as it will be when the placeholder is longer by
/// `growth`. Returns the placeholder's offset.
uint64_t makeRoom(std::string& file, uint64_t growth) {
  elf::Elf64_Ehdr& header = tableIn<elf::Elf64_Ehdr>(file, 0, 1).front();
  const std::span sections = tableIn<elf::Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  const char* names = &file[sections[header.e_shstrndx].sh_offset];
  const auto weights = std::ranges::find_if(sections, [&](const elf::Elf64_Shdr& section) {
    return std::string_view(names + section.sh_name) == kWeightsSection;
  });
  ONNX2SO_CHECK(weights != sections.end() && weights->sh_size == kPlaceholderBytes);
  const std::span segments = tableIn<elf::Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  const auto last = std::ranges::max_element(segments, {}, &elf::Elf64_Phdr::p_vaddr);
  ONNX2SO_CHECK(last->p_type == elf::PT_LOAD && last->p_vaddr == weights->sh_addr);

  for (elf::Elf64_Shdr& later : std::ranges::subrange(weights + 1, sections.end())) {
    const uint64_t count = later.sh_type == elf::SHT_SYMTAB ? later.sh_size / later.sh_entsize : 0;
    for (elf::Elf64_Sym& symbol : tableIn<elf::Elf64_Sym>(file, later.sh_offset, count)) {
      if (symbol.st_shndx == weights - sections.begin()) symbol.st_size += growth;
    }
    later.sh_offset += growth;
  }
  for (auto* field : {&weights->sh_size, &last->p_filesz, &last->p_memsz, &header.e_shoff})
    *field += growth;
  return weights->sh_offset;
}

}  // namespace

DataObject weightsPlaceholder() {
  return {kWeightsSection, kWeightsSymbol, std::string(kPlaceholderBytes, '\0')};
}

void writeWithWeights(std::string linked, const Weights& weights, std::ostream& out) {
  const uint64_t replaced = std::min<uint64_t>(weights.bytes(), kPlaceholderBytes);
  const uint64_t start = makeRoom(linked, weights.bytes() - replaced);
  out << std::string_view(linked).substr(0, start);
  weights.write(out);
  out << std::string_view(linked).substr(start + replaced);
}

bool hasWeightsSection(const std::filesystem::path& file) {
  const auto object =
      llvm::expectedToOptional(llvm::object::ObjectFile::createObjectFile(file.string()));
  return object && llvm::any_of(object->getBinary()->sections(), [](const auto& section) {
           return llvm::expectedToOptional(section.getName()) == kWeightsSection;
         });
}

}  // namespace onnx2so::codegen
