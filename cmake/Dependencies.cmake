# Finds every library, then stops once with the line that installs all that are missing.

include(CheckCXXSourceCompiles)
include(CMakePushCheckState)

if(DEFINED ENV{CONDA_PREFIX})
  list(APPEND CMAKE_SYSTEM_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()
# Mono's framework holds old headers of libjpeg and libpng.
set(CMAKE_FIND_FRAMEWORK LAST)

macro(stoker_missing name apt brew conda)
  list(APPEND missing_names "${name}")
  string(APPEND missing_apt " ${apt}")
  string(APPEND missing_brew " ${brew}")
  string(APPEND missing_conda " ${conda}")
endmacro()

# The arguments after the package managers' names go to find_package.
macro(stoker_find package name apt brew conda)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    stoker_missing("${name}" "${apt}" "${brew}" "${conda}")
  endif()
endmacro()

function(stoker_check_links result library source)
  cmake_push_check_state(RESET)
  set(CMAKE_REQUIRED_LIBRARIES ${library})
  check_cxx_source_compiles("${source}" ${result})
  cmake_pop_check_state()
endfunction()

find_package(Threads REQUIRED)
stoker_find(JPEG libjpeg-turbo libjpeg-dev jpeg-turbo libjpeg-turbo)
stoker_find(PNG libpng libpng-dev libpng libpng)
stoker_find(WebP libwebp libwebp-dev webp libwebp-base)
stoker_find(ZLIB zlib zlib1g-dev zlib zlib)
stoker_find(OpenSSL "OpenSSL's libcrypto" libssl-dev openssl@3 openssl COMPONENTS Crypto)
stoker_find(CURL "libcurl 7.87 or newer" libcurl4-openssl-dev curl libcurl 7.87)
stoker_find(EXPAT Expat libexpat1-dev expat expat)
stoker_find(xxHash xxHash libxxhash-dev xxhash xxhash)
stoker_find(utf8proc utf8proc libutf8proc-dev utf8proc libutf8proc)
stoker_find(fmt fmt libfmt-dev fmt fmt)
stoker_find(CLI11 CLI11 libcli11-dev cli11 cli11)
stoker_find(nlohmann_json nlohmann-json nlohmann-json3-dev nlohmann-json nlohmann_json)

# Compared here because Highway's package refuses a request for another major version.
find_package(hwy QUIET)
if(NOT hwy_FOUND OR hwy_VERSION VERSION_LESS 1.0.3)
  stoker_missing("Highway 1.0.3 or newer" libhwy-dev highway libhwy)
  set(missing_advice "Before Debian 12 and Ubuntu 24.04, take Highway from conda-forge.")
endif()

if(STOKER_TESTS)
  stoker_find(GTest GoogleTest "libgtest-dev libgmock-dev" googletest "gtest gmock" CONFIG)
endif()
if(STOKER_BENCHMARKS)
  stoker_find(benchmark "Google Benchmark" libbenchmark-dev google-benchmark benchmark)
endif()

if(JPEG_FOUND)
  stoker_check_links(STOKER_JPEG_IS_TURBO JPEG::JPEG [[
    #include <cstdio>
    #include <jpeglib.h>
    int main() { jpeg_crop_scanline(nullptr, nullptr, nullptr); }]])
  if(NOT STOKER_JPEG_IS_TURBO)
    stoker_missing("libjpeg-turbo (${JPEG_LIBRARIES} is another libjpeg)" libjpeg-dev jpeg-turbo
                   libjpeg-turbo)
    foreach(stale STOKER_JPEG_IS_TURBO JPEG_INCLUDE_DIR JPEG_LIBRARY_RELEASE)
      unset(${stale} CACHE)
    endforeach()
  endif()
endif()

if(missing_names)
  list(JOIN missing_names ", " missing_names)
  message(
    FATAL_ERROR
      "Stoker needs ${missing_names}. Install with one of:\n"
      "  sudo apt-get install${missing_apt}\n"
      "  brew install${missing_brew}\n"
      "  conda install -c conda-forge${missing_conda}\n"
      "${missing_advice}")
endif()

# Some builds of xxHash install this header without the functions that it declares.
stoker_check_links(STOKER_XXHASH_DISPATCH xxHash::xxhash [[
  #include <xxh_x86dispatch.h>
  int main() {
    XXH3_64bits_update_dispatch(XXH3_createState(), "", 0);
    return XXH3_64bits_dispatch("", 0) == 0;
  }]])

if(STOKER_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  if(NOT Python_FOUND)
    message(FATAL_ERROR "Stoker's module needs Python 3.10 or newer and its headers. Install with:\n"
                        "  sudo apt-get install python3-dev")
  endif()
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
  if(NOT nanobind_FOUND)
    message(FATAL_ERROR "Stoker's module needs nanobind. Install with:\n"
                        "  ${Python_EXECUTABLE} -m pip install nanobind")
  endif()
endif()
