# A user's project, which tests/python/test_cmake.py builds against the installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(stoker 0.1 REQUIRED)

# One source file includes every installed header, so that a missing one shows.
get_target_property(include_dir stoker::stoker INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB_RECURSE headers RELATIVE "${include_dir}" "${include_dir}/stoker/*.h")
list(TRANSFORM headers REPLACE ".+" "#include <\\0>\n")
file(WRITE "${PROJECT_BINARY_DIR}/headers.cc" ${headers})

add_executable(consumer main.cc "${PROJECT_BINARY_DIR}/headers.cc")
target_link_libraries(consumer PRIVATE stoker::stoker)

# Links every object of the library, so that any dependency missing from the package shows.
if(APPLE)
  target_link_options(consumer PRIVATE LINKER:-force_load,$<TARGET_FILE:stoker::stoker>)
else()
  target_link_options(
    consumer PRIVATE LINKER:--whole-archive,$<TARGET_FILE:stoker::stoker>,--no-whole-archive)
endif()
