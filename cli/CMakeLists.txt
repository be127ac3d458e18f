file(GLOB sources CONFIGURE_DEPENDS *.cc)

add_executable(stoker_cli ${sources})
stoker_warnings(stoker_cli)
stoker_unity(stoker_cli)
stoker_optimize_lightly(stoker_cli)
set_target_properties(stoker_cli PROPERTIES OUTPUT_NAME stoker)
target_link_libraries(stoker_cli PRIVATE stoker::stoker CLI11::CLI11 nlohmann_json::nlohmann_json)

# `stoker run` looks for these in ../share, as in an install.
foreach(name sitecustomize.py _stoker_agent)
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/stoker/site")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python/site/${name}"
       "${PROJECT_BINARY_DIR}/share/stoker/site/${name}" SYMBOLIC)
endforeach()
