# A wheel holds the module and the command. Any other install holds the command and the component
# "development": the library, a trainer's headers and the CMake package.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(site FILES_MATCHING PATTERN "*.py" PATTERN __pycache__ EXCLUDE)
set(development COMPONENT development)
if(SKBUILD)
  list(APPEND development EXCLUDE_FROM_ALL)
  install(TARGETS _core LIBRARY DESTINATION stoker)
  install(TARGETS stoker_cli RUNTIME DESTINATION stoker/bin)
  install(DIRECTORY python/site DESTINATION stoker/share/stoker ${site})
  install(FILES python/site/stoker.pth DESTINATION .)
elseif(STOKER_TOOLS)
  install(TARGETS stoker_cli RUNTIME)
  install(DIRECTORY python/site DESTINATION share/stoker ${site})
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/stoker")
set(version_file "${PROJECT_BINARY_DIR}/stokerConfigVersion.cmake")
write_basic_package_version_file("${version_file}" COMPATIBILITY SameMinorVersion)

install(TARGETS stoker EXPORT stokerTargets ARCHIVE ${development}
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(CODE "set(include_dir \"${CMAKE_INSTALL_INCLUDEDIR}\")" ${development})
install(SCRIPT cmake/InstallHeaders.cmake ${development})
install(EXPORT stokerTargets NAMESPACE stoker:: DESTINATION "${package_dir}" ${development})
install(FILES cmake/stokerConfig.cmake cmake/FindWebP.cmake cmake/FindxxHash.cmake
              cmake/Findutf8proc.cmake "${version_file}"
        DESTINATION "${package_dir}" ${development})
