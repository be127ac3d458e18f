file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
file(GLOB_RECURSE tool_sources watch/*.cc check/*.cc profile/*.cc ledger/*.cc repro/*.cc)
list(FILTER tool_sources EXCLUDE REGEX "_simd\\.cc$")
list(REMOVE_ITEM sources ${tool_sources})

add_library(stoker STATIC ${sources})
add_library(stoker::stoker ALIAS stoker)
stoker_warnings(stoker)
stoker_unity(stoker)
target_compile_features(stoker PUBLIC cxx_std_20)
target_compile_definitions(stoker PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
target_include_directories(stoker PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_link_libraries(
  stoker
  PUBLIC Threads::Threads fmt::fmt
  PRIVATE JPEG::JPEG PNG::PNG WebP::webpdemux ZLIB::ZLIB OpenSSL::Crypto hwy::hwy xxHash::xxhash
          utf8proc::utf8proc CURL::libcurl EXPAT::EXPAT
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

include("${PROJECT_SOURCE_DIR}/cmake/HelperScripts.cmake")

if(STOKER_XXHASH_DISPATCH)
  set_source_files_properties(base/hash.cc PROPERTIES COMPILE_DEFINITIONS STOKER_XXHASH_DISPATCH)
endif()

# Part of the same library, but a target of its own so as to have its own options.
if(STOKER_TOOLS)
  add_library(stoker_tools OBJECT ${tool_sources})
  stoker_warnings(stoker_tools)
  stoker_unity(stoker_tools)
  stoker_optimize_lightly(stoker_tools)
  target_include_directories(stoker_tools PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(stoker_tools PRIVATE Threads::Threads fmt::fmt nlohmann_json::nlohmann_json)
  target_sources(stoker PRIVATE $<TARGET_OBJECTS:stoker_tools>)
endif()

# The sanitizers' builds are unoptimized, so headers take half of their time. But there a kernel
# would call a function for each instruction.
if(STOKER_SANITIZE)
  file(GLOB_RECURSE kernels *_simd.cc)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Debug>:-O1>
                                                    SKIP_PRECOMPILE_HEADERS ON)
  stoker_precompile(stoker)
  if(STOKER_TOOLS)
    stoker_precompile(stoker_tools <nlohmann/json.hpp>)
  endif()
endif()
