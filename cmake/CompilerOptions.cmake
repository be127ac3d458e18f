set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Libraries from Homebrew or conda-forge are not on the loader's path.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Pillow, torchvision and OpenCV load their own copies of our dependencies into the same process.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# A fused multiply-add rounds once where the source says twice, so batches would depend on the CPU.
add_compile_options(-ffp-contract=off)

if(STOKER_SANITIZE)
  add_compile_options(-fsanitize=${STOKER_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${STOKER_SANITIZE})
endif()

if(NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  find_program(STOKER_CCACHE ccache)
  if(STOKER_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${STOKER_CCACHE}")
  endif()
endif()

function(stoker_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-psabi
                                           $<$<BOOL:${STOKER_WERROR}>:-Werror>)
endfunction()

# For code that no pixel passes through, where -O3 buys little but a slower build.
function(stoker_optimize_lightly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# Most of a file's compile time goes into the headers that its neighbours include too. The price of
# STOKER_UNITY is that the files of one folder cannot use the same private name.
function(stoker_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${STOKER_UNITY} UNITY_BUILD_MODE GROUP)
  # Only newer releases of CMake write this themselves.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_CODE_BEFORE_INCLUDE
                                             "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  get_target_property(sources ${target} SOURCES)
  # Highway includes a kernel's file again for each target.
  list(FILTER sources EXCLUDE REGEX "_simd\\.cc$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${folder}")
  endforeach()
endfunction()

# Further arguments are further headers. A build without STOKER_UNITY still shows a missing include.
function(stoker_precompile target)
  if(STOKER_UNITY)
    target_precompile_headers(${target} PRIVATE <algorithm> <chrono> <cmath> <functional> <map>
                              <memory> <mutex> <string> <vector> <fmt/format.h> ${ARGN})
  endif()
endfunction()

# Hidden visibility does not reach the standard library's templates, which another extension built
# by another compiler may define differently.
function(stoker_export_only target symbol)
  if(APPLE)
    target_link_options(${target} PRIVATE "LINKER:-exported_symbol,_${symbol}")
  else()
    set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
    file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: ${symbol}; local: *; };\n")
    target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  endif()
endfunction()
