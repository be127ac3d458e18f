# Turns the Pillow helper's program into a string literal, which image/pillow_helper.cc includes.
set(helper stoker/image/pillow_helper.py)
set(generated "${PROJECT_BINARY_DIR}/generated")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${helper}")
file(READ "${PROJECT_SOURCE_DIR}/src/${helper}" program)
file(CONFIGURE OUTPUT "${generated}/${helper}.inc" CONTENT [[R"python(@program@)python"]] @ONLY)
target_include_directories(stoker PRIVATE "${generated}")
