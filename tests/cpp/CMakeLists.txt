file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
if(NOT STOKER_TOOLS)
  file(GLOB_RECURSE tool_tests watch/*.cc ledger/*.cc repro/*.cc loader/golden_test.cc)
  list(REMOVE_ITEM sources ${tool_tests})
endif()

add_executable(stoker_tests ${sources})
stoker_warnings(stoker_tests)
stoker_unity(stoker_tests)
# Optimizing the tests takes longer than running them.
target_compile_options(stoker_tests PRIVATE $<$<CONFIG:Release>:-O0>)
stoker_precompile(stoker_tests <filesystem> <fstream> <thread> <gmock/gmock.h> <gtest/gtest.h>)
target_include_directories(stoker_tests PRIVATE .)
target_link_libraries(
  stoker_tests PRIVATE stoker::stoker GTest::gmock GTest::gtest_main JPEG::JPEG PNG::PNG WebP::webp
                       hwy::hwy nlohmann_json::nlohmann_json)

include(GoogleTest)
gtest_discover_tests(stoker_tests WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" NO_PRETTY_VALUES
                     DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
