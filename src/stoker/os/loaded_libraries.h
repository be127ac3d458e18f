// The shared libraries in this process, and the functions that they take from others. Only Linux
// tells: elsewhere there seem to be none.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// A place in which a library keeps the address of another library's function.
struct Import {
  std::string name;
  void** place = nullptr;
  bool is_read_only = false;
};

struct LoadedLibrary {
  std::string path;
  std::vector<Import> imports;
};

// The libraries that import any name with `part` in it, with those imports.
std::vector<LoadedLibrary> libraries_importing(std::string_view part);

// Grows whenever a library is loaded. It takes a few tens of nanoseconds.
uint64_t libraries_ever_loaded();

// What that name means to the loaded library at `path`, or null.
void* symbol_for(const std::string& path, const std::string& name);

// Makes the importing library call `function` instead. Throws IoError.
void redirect(const Import& import, void* function);

}  // namespace stoker
