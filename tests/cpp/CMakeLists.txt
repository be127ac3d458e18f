find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)

add_executable(stoker_tests ${sources})
stoker_warnings(stoker_tests)
target_include_directories(stoker_tests PRIVATE .)
target_link_libraries(stoker_tests PRIVATE stoker::stoker GTest::gmock GTest::gtest_main JPEG::JPEG
                                           PNG::PNG nlohmann_json::nlohmann_json)
add_test(NAME stoker_tests COMMAND stoker_tests)
