# find_package(stoker) defines stoker::stoker, a static library, so its dependencies are found too.

include(CMakeFindDependencyMacro)

list(PREPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
foreach(stoker_dependency Threads JPEG PNG WebP ZLIB OpenSSL CURL EXPAT hwy xxHash utf8proc fmt)
  find_dependency(${stoker_dependency})
endforeach()
list(POP_FRONT CMAKE_MODULE_PATH)

include("${CMAKE_CURRENT_LIST_DIR}/stokerTargets.cmake")
