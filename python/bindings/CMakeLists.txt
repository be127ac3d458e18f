find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is missing. Install it with:\n"
                      "  ${Python_EXECUTABLE} -m pip install nanobind\n")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)

nanobind_add_module(_core NB_DOMAIN stoker NB_SUPPRESS_WARNINGS ${sources})
stoker_warnings(_core)
target_link_libraries(_core PRIVATE stoker::stoker)
