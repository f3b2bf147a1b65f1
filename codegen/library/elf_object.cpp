#include "codegen/library/elf_object.h"

#include <llvm/BinaryFormat/ELF.h>

#include <array>
#include <bit>
#include <functional>
#include <sstream>
#include <unordered_map>

#include "ir/error.h"
#include "runtime/support.h"

namespace onnx2so::codegen {
namespace {

namespace elf = llvm::ELF;

static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8,
              "Structs are written as they lie in memory");

/// Both kinds of file begin with these sections.
enum Section : uint16_t { Null, Strings, Symbols, Data, Relocations, Dynamic = Data };

template <class Items>
void write(std::ostream& out, const Items& items) {
  const auto bytes = std::as_bytes(std::span(items));
  out.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

class Tables {
 public:
  uint32_t addString(const std::string& text) {
    const size_t offset = strings.size();
    strings += text + '\0';
    return offset;
  }

  /// Adds an undefined symbol, unless there is one of that name.
  uint32_t symbolIndex(const std::string& name) {
    const auto [entry, isNew] = indices_.emplace(name, symbols.size());
    if (isNew) {
      symbols.push_back({.st_name = addString(name), .st_other = elf::STV_HIDDEN});
      symbols.back().setBindingAndType(elf::STB_GLOBAL, elf::STT_NOTYPE);
    }
    return entry->second;
  }

  std::string strings{'\0'};
  std::vector<elf::Elf64_Sym> symbols{{}};

 private:
  std::unordered_map<std::string, uint32_t> indices_;
};

uint16_t elfMachine(ir::Architecture architecture) {
  switch (architecture) {
    case ir::Architecture::X86_64: return elf::EM_X86_64;
    case ir::Architecture::AArch64: return elf::EM_AARCH64;
  }
  ONNX2SO_UNREACHABLE();
}

uint32_t pointerRelocation(ir::Architecture architecture) {
  switch (architecture) {
    case ir::Architecture::X86_64: return elf::R_X86_64_64;
    case ir::Architecture::AArch64: return elf::R_AARCH64_ABS64;
  }
  ONNX2SO_UNREACHABLE();
}

/// Writes a file's sections in any order, and last its tables and headers.
class ElfWriter : public Tables {
 public:
  ElfWriter(std::ostream& out, size_t sectionCount) : out_(out), sections_(sectionCount) {
    write(out, std::array{elf::Elf64_Ehdr{}});
  }

  /// Returns the section's size.
  uint64_t writeSection(Section section, const std::string& name, elf::Elf64_Shdr header,
                        const std::function<void()>& writeContents) {
    header.sh_name = addString(name);
    padTo(out_, runtime::kAlignment);
    header.sh_addralign = runtime::kAlignment;
    header.sh_offset = out_.tellp();
    writeContents();
    header.sh_size = static_cast<uint64_t>(out_.tellp()) - header.sh_offset;
    sections_[section] = header;
    return header.sh_size;
  }

  void finish(uint16_t fileType, ir::Architecture architecture) {
    const bool isShared = fileType == elf::ET_DYN;
    writeSection(Symbols, isShared ? ".dynsym" : ".symtab",
                 {.sh_type = isShared ? elf::SHT_DYNSYM : elf::SHT_SYMTAB,
                  .sh_link = Strings,
                  .sh_info = 1,  // The first that is not local.
                  .sh_entsize = sizeof(elf::Elf64_Sym)},
                 [&] { write(out_, symbols); });
    writeSection(Strings, ".strtab", {.sh_type = elf::SHT_STRTAB}, [&] { write(out_, strings); });
    padTo(out_, alignof(elf::Elf64_Shdr));
    const elf::Elf64_Ehdr header{
        .e_ident = {0x7f, 'E', 'L', 'F', elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EV_CURRENT},
        .e_type = fileType,
        .e_machine = elfMachine(architecture),
        .e_version = elf::EV_CURRENT,
        .e_shoff = static_cast<uint64_t>(out_.tellp()),
        .e_ehsize = sizeof(elf::Elf64_Ehdr),
        .e_shentsize = sizeof(elf::Elf64_Shdr),
        .e_shnum = static_cast<uint16_t>(sections_.size()),
        .e_shstrndx = Strings};
    write(out_, sections_);
    out_.seekp(0);
    write(out_, std::array{header});
  }

 private:
  std::ostream& out_;
  std::vector<elf::Elf64_Shdr> sections_;
};

}  // namespace

void padTo(std::ostream& out, int64_t alignment) {
  while (out && out.tellp() % alignment != 0) out.put('\0');
}

void writeObject(const DataObject& object, ir::Architecture architecture, std::ostream& out) {
  ElfWriter file(out, Relocations + 1);
  const uint32_t defined = file.symbolIndex(object.symbol);
  std::vector<elf::Elf64_Rela> relocations;
  for (const auto& [offset, symbol, addend] : object.pointers) {
    relocations.push_back({.r_offset = static_cast<uint64_t>(offset), .r_addend = addend});
    relocations.back().setSymbolAndType(file.symbolIndex(symbol), pointerRelocation(architecture));
  }
  file.symbols[defined].setType(elf::STT_OBJECT);
  file.symbols[defined].st_shndx = Data;
  file.symbols[defined].st_size =
      file.writeSection(Data, object.section,
                        {.sh_type = elf::SHT_PROGBITS,
                         .sh_flags = elf::SHF_ALLOC | (relocations.empty() ? 0U : elf::SHF_WRITE)},
                        [&] { out << object.contents; });
  file.writeSection(Relocations, ".rela" + object.section,
                    {.sh_type = elf::SHT_RELA,
                     .sh_link = Symbols,
                     .sh_info = Data,
                     .sh_entsize = sizeof(elf::Elf64_Rela)},
                    [&] { write(out, relocations); });
  file.finish(elf::ET_REL, architecture);
}

std::string stubLibrary(const std::string& soname, std::span<const std::string> functions,
                        ir::Architecture architecture) {
  std::ostringstream out;
  ElfWriter file(out, Dynamic + 1);
  for (const std::string& function : functions) {
    // Any section will do, since nothing is loaded.
    file.symbols.push_back({.st_name = file.addString(function), .st_shndx = Dynamic});
    file.symbols.back().setBindingAndType(elf::STB_GLOBAL, elf::STT_FUNC);
  }
  const elf::Elf64_Dyn entries[] = {{elf::DT_SONAME, {file.addString(soname)}}, {elf::DT_NULL, {}}};
  file.writeSection(
      Dynamic, ".dynamic",
      {.sh_type = elf::SHT_DYNAMIC, .sh_link = Strings, .sh_entsize = sizeof(elf::Elf64_Dyn)},
      [&] { write(out, entries); });
  file.finish(elf::ET_DYN, architecture);
  return std::move(out).str();
}

}  // namespace onnx2so::codegen
