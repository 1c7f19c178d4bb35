# Builds the library with Cargo, and installs it with its headers, CMake package and pkg-config file.
cmake_minimum_required(VERSION 3.16)

get_filename_component(workspace "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)
file(STRINGS "${workspace}/Cargo.toml" version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(fulmar VERSION ${version} LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(FULMAR_FEATURES "" CACHE STRING "Cargo features, with commas: tcp, cache")
set(FULMAR_RUST_TARGET "" CACHE STRING "Rust's name for the target, when cross-compiling")
set(FULMAR_LIBRARY_DIR "" CACHE PATH "Install the libraries in this folder, and don't run Cargo")

set(built "${FULMAR_LIBRARY_DIR}")
if(NOT built)
    find_program(CARGO cargo REQUIRED)
    set(built "${CMAKE_CURRENT_BINARY_DIR}/cargo/${FULMAR_RUST_TARGET}/mobile")
    if(FULMAR_RUST_TARGET)
        set(target --target "${FULMAR_RUST_TARGET}")
    endif()
    add_custom_target(library ALL
        COMMAND "${CARGO}" build --locked --profile mobile -p fulmar-ffi ${target}
                "--features=${FULMAR_FEATURES}" --target-dir "${CMAKE_CURRENT_BINARY_DIR}/cargo"
        WORKING_DIRECTORY "${workspace}"
        USES_TERMINAL VERBATIM)
endif()

set(FULMAR_SHARED "libfulmar${CMAKE_SHARED_LIBRARY_SUFFIX}")
if(APPLE)
    set(FULMAR_SYSTEM_LIBS "-framework Security" "-framework CoreFoundation")
elseif(ANDROID)
    set(FULMAR_SYSTEM_LIBS -ldl -llog -lm)
else()
    set(FULMAR_SYSTEM_LIBS -ldl -lm)
endif()
list(JOIN FULMAR_SYSTEM_LIBS " " FULMAR_PC_LIBS)

# Both files find the rest from where they lie, so the installation can be moved.
set(package "${CMAKE_INSTALL_LIBDIR}/cmake/fulmar")
file(RELATIVE_PATH FULMAR_PC_INCLUDE
    "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/fulmar.pc.in fulmar.pc @ONLY)
configure_package_config_file(cmake/fulmar-config.cmake.in fulmar-config.cmake
    INSTALL_DESTINATION "${package}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(fulmar-config-version.cmake COMPATIBILITY SameMinorVersion)

install(FILES include/fulmar.h include/fulmar.hpp TYPE INCLUDE)
install(FILES "${built}/${FULMAR_SHARED}" "${built}/libfulmar.a" TYPE LIB)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/fulmar.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES
    "${CMAKE_CURRENT_BINARY_DIR}/fulmar-config.cmake"
    "${CMAKE_CURRENT_BINARY_DIR}/fulmar-config-version.cmake"
    DESTINATION "${package}")
