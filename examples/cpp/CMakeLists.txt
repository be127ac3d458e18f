# cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=WHERE_STOKER_IS_INSTALLED
cmake_minimum_required(VERSION 3.22)
project(nearest_colour LANGUAGES CXX)

find_package(stoker 0.1 REQUIRED)

add_executable(nearest_colour nearest_colour.cc)
target_link_libraries(nearest_colour PRIVATE stoker::stoker)
