file(GLOB sources CONFIGURE_DEPENDS *.cc)

add_executable(stoker_cli ${sources})
stoker_warnings(stoker_cli)
set_target_properties(stoker_cli PROPERTIES OUTPUT_NAME stoker)
target_link_libraries(stoker_cli PRIVATE stoker::stoker CLI11::CLI11 nlohmann_json::nlohmann_json)
