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

# ccache does not cache what uses a precompiled header.
if(NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER AND NOT STOKER_PRECOMPILE)
  find_program(STOKER_CCACHE ccache)
  if(STOKER_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${STOKER_CCACHE}")
  endif()
endif()

function(stoker_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-psabi
                                           $<$<BOOL:${STOKER_WERROR}>:-Werror>)
endfunction()

# Under STOKER_PRECOMPILE, precompiles the standard headers that most files use and those given.
function(stoker_precompile target)
  if(STOKER_PRECOMPILE)
    target_precompile_headers(
      ${target} PRIVATE <algorithm> <chrono> <condition_variable> <filesystem> <functional> <memory>
      <mutex> <optional> <span> <string> <thread> <vector> <fmt/format.h> ${ARGN})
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
