#include "stoker/os/loaded_libraries.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <span>

#ifdef __linux__
#include <link.h>
#endif

#include "stoker/base/error.h"

namespace stoker {
namespace {

uintptr_t page_of(uintptr_t address) {
  return address - address % static_cast<uintptr_t>(getpagesize());
}

template <class T>
T* at_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF has only numbers
}

#ifdef __linux__
std::vector<Import> imports_of(const dl_phdr_info& library, std::string_view part) {
  const uintptr_t base = library.dlpi_addr;
  std::map<int64_t, uintptr_t> tags;
  uintptr_t read_only_start = 0;
  uintptr_t read_only_end = 0;
  for (const Elf64_Phdr& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    const uintptr_t start = base + segment.p_vaddr;
    if (segment.p_type == PT_GNU_RELRO) {
      read_only_start = page_of(start);
      read_only_end = page_of(start + segment.p_memsz);
    }
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* entry = at_address<Elf64_Dyn>(start); entry->d_tag != DT_NULL; ++entry) {
      tags[entry->d_tag] = entry->d_un.d_ptr;
    }
  }
  // glibc has added the base to these addresses already, and musl has not.
  const auto address = [&](int64_t tag) { return tags[tag] < base ? base + tags[tag] : tags[tag]; };
  std::vector<Import> imports;
  for (const auto& [table, size] :
       {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    const auto* symbols = at_address<const Elf64_Sym>(address(DT_SYMTAB));
    const auto* names = at_address<const char>(address(DT_STRTAB));
    for (const Elf64_Rela& entry :
         std::span(at_address<const Elf64_Rela>(address(table)), tags[size] / sizeof(Elf64_Rela))) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(entry.r_info)];
      if (symbol.st_shndx != SHN_UNDEF || symbol.st_name == 0 || entry.r_addend != 0) continue;
      const std::string_view name = names + symbol.st_name;
      if (name.find(part) == std::string_view::npos) continue;
      const uintptr_t place = base + entry.r_offset;
      imports.push_back({std::string(name), at_address<void*>(place),
                         place >= read_only_start && place < read_only_end});
    }
  }
  return imports;
}
#endif

}  // namespace

std::vector<LoadedLibrary> libraries_importing([[maybe_unused]] std::string_view part) {
  std::pair<std::string_view, std::vector<LoadedLibrary>> search{part, {}};
#ifdef __linux__
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& [wanted, found] = *static_cast<decltype(search)*>(data);
        std::vector<Import> imports = imports_of(*library, wanted);
        if (!imports.empty()) found.push_back({library->dlpi_name, std::move(imports)});
        return 0;
      },
      &search);
#endif
  return std::move(search.second);
}

uint64_t libraries_ever_loaded() {
  uint64_t count = 0;
#ifdef __linux__
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        *static_cast<uint64_t*>(data) = library->dlpi_adds;
        return 1;
      },
      &count);
#endif
  return count;
}

void* symbol_for(const std::string& path, const std::string& name) {
  if (void* global = dlsym(RTLD_DEFAULT, name.c_str())) return global;
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* found = dlsym(library, name.c_str());
  dlclose(library);
  return found;
}

void redirect(const Import& import, void* function) {
  void* page = at_address<void>(page_of(reinterpret_cast<uintptr_t>(import.place)));
  if (import.is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) {
    throw IoError(errno, "this system does not let a library's calls be redirected");
  }
  *import.place = function;
  if (import.is_read_only) mprotect(page, 1, PROT_READ);
}

}  // namespace stoker
