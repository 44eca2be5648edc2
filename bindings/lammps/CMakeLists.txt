# The LAMMPS plugin, which with KMLIP_LAMMPS_BUILD is the one for the KOKKOS package. It links neither LAMMPS nor MPI,
# since the program that loads it brings both.
cmake_path(ABSOLUTE_PATH KMLIP_LAMMPS_SOURCE BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE lammps_headers)
if(EXISTS "${lammps_headers}/src/pair.h")
  string(APPEND lammps_headers /src)
endif()
if(NOT EXISTS "${lammps_headers}/pair.h" OR NOT EXISTS "${lammps_headers}/version.h")
  message(FATAL_ERROR "KMLIP_LAMMPS_SOURCE names ${lammps_headers}, which does not hold LAMMPS' pair.h and version.h")
endif()
if(NOT KMLIP_LAMMPS_SIZES MATCHES "^(smallbig|bigbig)$")
  message(FATAL_ERROR "KMLIP_LAMMPS_SIZES must be smallbig or bigbig; got '${KMLIP_LAMMPS_SIZES}'")
endif()
string(TOUPPER "LAMMPS_${KMLIP_LAMMPS_SIZES}" lammps_sizes)

if(KMLIP_LAMMPS_MPI)
  cmake_path(ABSOLUTE_PATH KMLIP_LAMMPS_MPI BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE mpi_headers)
  if(NOT EXISTS "${mpi_headers}/mpi.h")
    message(FATAL_ERROR "KMLIP_LAMMPS_MPI names ${mpi_headers}, which does not hold mpi.h")
  endif()
else()
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
  if(NOT MPI_CXX_FOUND)
    message(FATAL_ERROR "The LAMMPS plugin needs the mpi.h that LAMMPS was built with. Name its folder in "
                        "KMLIP_LAMMPS_MPI. For a LAMMPS without MPI, that is ${lammps_headers}/STUBS.")
  endif()
  set(mpi_headers ${MPI_CXX_INCLUDE_DIRS})
endif()

# The evaluator is compiled apart from LAMMPS' headers, which bring a second JSON library.
add_library(kmlip_lammps_engine OBJECT engine.cpp)
target_include_directories(kmlip_lammps_engine PRIVATE "${PROJECT_SOURCE_DIR}/backends/common")
target_link_libraries(kmlip_lammps_engine PRIVATE kmlip_tuned kmlip::potential)

add_library(kmlip_lammps_style OBJECT pair_kmlip.cpp plugin.cpp)
target_compile_features(kmlip_lammps_style PRIVATE cxx_std_17)
target_compile_definitions(kmlip_lammps_style PRIVATE ${lammps_sizes} OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_include_directories(kmlip_lammps_style SYSTEM PRIVATE "${lammps_headers}" ${mpi_headers})
# LAMMPS' classes are declared with no visibility, and must not become hidden here.
set_target_properties(kmlip_lammps_style PROPERTIES CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)

add_library(kmlip_lammps MODULE $<TARGET_OBJECTS:kmlip_lammps_engine> $<TARGET_OBJECTS:kmlip_lammps_style>)
# Kokkos keeps pointers into the plugin's code until it ends, so the plugin is never unloaded.
target_link_options(kmlip_lammps PRIVATE "LINKER:-z,nodelete")
if(KMLIP_LAMMPS_BUILD)
  if(KMLIP_LIBRARY STREQUAL "host" AND Kokkos_DEVICES MATCHES "CUDA|HIP|SYCL")
    message(FATAL_ERROR "This LAMMPS runs on ${CMAKE_MATCH_0}, so the plugin cannot be built for ${KMLIP_BACKEND}")
  endif()
  set(name kmlipkk)
  string(TOUPPER "LMP_KOKKOS_LAYOUT_${lammps_KOKKOS_LAYOUT}" layout)
  set(precision_double DOUBLE_DOUBLE)
  set(precision_mixed SINGLE_DOUBLE)
  set(precision_single SINGLE_SINGLE)
  target_sources(kmlip_lammps_style PRIVATE kokkos_plugin.cpp)
  target_include_directories(kmlip_lammps_style SYSTEM PRIVATE "${lammps_headers}/KOKKOS")
  target_compile_definitions(
    kmlip_lammps_style PRIVATE LMP_KOKKOS LMP_KOKKOS_${precision_${lammps_KOKKOS_PREC}} ${layout}
                               KMLIP_LAMMPS_PRECISION="${lammps_KOKKOS_PREC}" KMLIP_LAMMPS_LAYOUT="${lammps_KOKKOS_LAYOUT}")
  target_link_libraries(kmlip_lammps_style PRIVATE kmlip_tuned)
  # Kokkos is LAMMPS' own, so it is not linked, and the variables that its headers define must resolve to LAMMPS' copies.
  set_target_properties(kmlip_lammps_engine PROPERTIES CXX_VISIBILITY_PRESET default)
  target_link_libraries(kmlip_lammps PRIVATE $<TARGET_NAME_IF_EXISTS:CUDA::cudart>)
else()
  set(name kmlip)
  target_sources(kmlip_lammps_style PRIVATE host_plugin.cpp)
  target_link_libraries(kmlip_lammps PRIVATE Kokkos::kokkos)
  # LAMMPS may have a Kokkos of its own, so ours stays hidden.
  target_link_options(kmlip_lammps PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()
# LAMMPS loads every *plugin.so in LAMMPS_PLUGIN_PATH by itself.
set_target_properties(kmlip_lammps PROPERTIES PREFIX "" OUTPUT_NAME ${name}plugin)
install(TARGETS kmlip_lammps DESTINATION lib)
