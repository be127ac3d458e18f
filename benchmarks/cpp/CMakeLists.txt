add_executable(stoker_benchmarks decode_benchmark.cc)
stoker_warnings(stoker_benchmarks)
target_link_libraries(stoker_benchmarks PRIVATE stoker::stoker benchmark::benchmark)
