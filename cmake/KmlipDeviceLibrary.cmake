# Builds the GPU library beside the torch operators. One CMake project holds one Kokkos, so this is a second
# build of the same sources.
if(KMLIP_DEVICE_LIBRARY STREQUAL "none")
  return()
endif()
include(ExternalProject)

set(device_options -DKMLIP_BACKEND=${KMLIP_DEVICE_LIBRARY} -DKMLIP_GPU_ARCH=${device_arch}
                   "-DKMLIP_TILES=${KMLIP_TILES_FILE}")
foreach(setting CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS KMLIP_CACHE_DIR KMLIP_KOKKOS_OPTIONS KMLIP_KOKKOS_SOURCE
                Python_EXECUTABLE)
  list(APPEND device_options "-D${setting}=${${setting}}")
endforeach()
# The GPU build chooses its own default Kokkos version. It keeps its CMake cache, so an earlier choice must be removed.
if(KMLIP_KOKKOS_VERSION STREQUAL default_kokkos)
  list(APPEND device_options -UKMLIP_KOKKOS_VERSION)
else()
  list(APPEND device_options -DKMLIP_KOKKOS_VERSION=${KMLIP_KOKKOS_VERSION})
endif()
if(KMLIP_DEVICE_LIBRARY STREQUAL "hip")
  list(APPEND device_options "-DCMAKE_CXX_COMPILER=${device_compiler}")
else()
  list(APPEND device_options "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}")
endif()

# Kokkos looks for the GPU compiler on the PATH. Kokkos_ROOT names the host's Kokkos, not this one.
cmake_path(GET device_compiler PARENT_PATH device_tools)
set(device_cmake "${CMAKE_COMMAND}" -E env --unset=Kokkos_ROOT "PATH=${device_tools}:$ENV{PATH}" "${CMAKE_COMMAND}")
if(KMLIP_DEVICE_KOKKOS_ROOT)
  list(APPEND device_options "-DKokkos_ROOT=${KMLIP_DEVICE_KOKKOS_ROOT}")
else()
  list(APPEND device_options -UKokkos_ROOT)
endif()

set(KMLIP_DEVICE_FILE "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libkmlip_${KMLIP_DEVICE_LIBRARY}.so")
ExternalProject_Add(
  kmlip_device
  SOURCE_DIR "${PROJECT_SOURCE_DIR}"
  BINARY_DIR "${PROJECT_BINARY_DIR}/${KMLIP_DEVICE_LIBRARY}-${device_arch}"
  CONFIGURE_COMMAND ${device_cmake} -S <SOURCE_DIR> -B <BINARY_DIR> -G "${CMAKE_GENERATOR}"
                    "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}" ${device_options} --no-warn-unused-cli
  BUILD_COMMAND ${device_cmake} --build <BINARY_DIR>
  INSTALL_COMMAND "${CMAKE_COMMAND}" -E copy <BINARY_DIR>/lib/libkmlip_${KMLIP_DEVICE_LIBRARY}.so "${KMLIP_DEVICE_FILE}"
  BUILD_ALWAYS ON)
add_dependencies(kmlip_torch kmlip_device)
