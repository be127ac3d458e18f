# Turns the program of each helper process into a string literal, which the file that starts it
# includes.
set(generated "${PROJECT_BINARY_DIR}/generated")
foreach(helper stoker/image/pillow_helper.py stoker/dataset/shard/table_helper.py
               stoker/remote/botocore_helper.py)
  set(source "${PROJECT_SOURCE_DIR}/src/${helper}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
  file(READ "${source}" program)
  file(CONFIGURE OUTPUT "${generated}/${helper}.inc" CONTENT [[R"python(@program@)python"]] @ONLY)
endforeach()
target_include_directories(stoker PRIVATE "${generated}")
