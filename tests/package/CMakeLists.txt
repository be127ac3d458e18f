# A user's project, which tests/python/test_cmake.py builds against the installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(stoker 0.1 REQUIRED)

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE stoker::stoker)

# Links every object of the library, so that any dependency missing from the package shows.
if(APPLE)
  target_link_options(consumer PRIVATE LINKER:-force_load,$<TARGET_FILE:stoker::stoker>)
else()
  target_link_options(
    consumer PRIVATE LINKER:--whole-archive,$<TARGET_FILE:stoker::stoker>,--no-whole-archive)
endif()
