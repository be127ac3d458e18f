file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)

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
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

if(STOKER_XXHASH_DISPATCH)
  set_source_files_properties(base/hash.cc PROPERTIES COMPILE_DEFINITIONS STOKER_XXHASH_DISPATCH)
endif()
