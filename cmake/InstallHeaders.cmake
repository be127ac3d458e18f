# Runs at install time. Installs the headers that a C++ trainer includes, and all that they include,
# into `include_dir`.
cmake_policy(VERSION 3.22)
cmake_path(ABSOLUTE_PATH include_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")

set(pending
    base/version.h
    dataset/array_store.h
    dataset/cache/cached_store.h
    dataset/folder/image_list.h
    dataset/image_folder.h
    dataset/open_images.h
    dataset/store/identity.h
    image/pillow.h
    loader/advice.h
    loader/order/state.h
    loader/pass.h
    loader/pipeline/bad_file_log.h)
foreach(step affine auto_augment colour crop erase flip policies resize to_tensor warping)
  list(APPEND pending transform/${step}.h)
endforeach()

set(installed "")
while(pending)
  list(POP_FRONT pending header)
  if(header IN_LIST installed)
    continue()
  endif()
  list(APPEND installed ${header})
  set(source "${CMAKE_CURRENT_LIST_DIR}/../src/stoker/${header}")
  cmake_path(GET header PARENT_PATH folder)
  file(INSTALL "${source}" DESTINATION "${include_dir}/stoker/${folder}")
  file(STRINGS "${source}" includes REGEX "^#include \"stoker/")
  list(TRANSFORM includes REPLACE "^#include \"stoker/([^\"]+)\".*" "\\1")
  list(APPEND pending ${includes})
endwhile()
