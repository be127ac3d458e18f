file(GLOB sources CONFIGURE_DEPENDS *.cc)

nanobind_add_module(_core NB_DOMAIN stoker NB_SUPPRESS_WARNINGS ${sources})
stoker_warnings(_core)
stoker_unity(_core)
target_link_libraries(_core PRIVATE stoker::stoker)
