# The harnesses have two drivers: libFuzzer (scripts/fuzz), and a short run among the C++ tests. That
# is left out of builds without AddressSanitizer, where it would see little.
file(GLOB sources CONFIGURE_DEPENDS *.cc)

add_library(stoker_fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources})
stoker_warnings(stoker_fuzz_targets)
target_include_directories(stoker_fuzz_targets PUBLIC . ../cpp)
target_link_libraries(stoker_fuzz_targets PUBLIC stoker::stoker JPEG::JPEG PNG::PNG ZLIB::ZLIB
                                                 nlohmann_json::nlohmann_json)

if(STOKER_FUZZ)
  add_executable(stoker_fuzz drivers/libfuzzer.cc ../cpp/support/temp_dir.cc
                             ../cpp/support/test_images.cc)
  target_link_libraries(stoker_fuzz PRIVATE stoker_fuzz_targets)
  # Only Stoker's own code should guide the fuzzer.
  foreach(target stoker_fuzz stoker_fuzz_targets)
    target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link,undefined)
  endforeach()
  target_link_options(stoker_fuzz PRIVATE -fsanitize=fuzzer)
else()
  target_sources(stoker_fuzz_targets PRIVATE drivers/seeded_test.cc)
  target_link_libraries(stoker_fuzz_targets PRIVATE GTest::gtest)
  stoker_unity(stoker_fuzz_targets)
  if(STOKER_SANITIZE MATCHES address)
    target_link_libraries(stoker_tests PRIVATE stoker_fuzz_targets)
  endif()
endif()
