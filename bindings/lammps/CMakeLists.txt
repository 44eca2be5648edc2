# The LAMMPS plugin. It links neither LAMMPS nor MPI, since the program that loads it brings both.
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

# Kokkos and LAMMPS are compiled apart, so that LAMMPS' headers never meet a GPU compiler or a second JSON library.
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
target_link_libraries(kmlip_lammps PRIVATE Kokkos::kokkos)
# LAMMPS loads every *plugin.so in LAMMPS_PLUGIN_PATH by itself.
set_target_properties(kmlip_lammps PROPERTIES PREFIX "" OUTPUT_NAME kmlipplugin)
# LAMMPS may have a Kokkos of its own, so ours stays hidden. Kokkos cannot start twice, so the plugin is never unloaded.
target_link_options(kmlip_lammps PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,nodelete")
install(TARGETS kmlip_lammps DESTINATION lib)
