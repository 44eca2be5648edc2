add_library(kmlip_core INTERFACE)
add_library(kmlip::core ALIAS kmlip_core)
set_target_properties(kmlip_core PROPERTIES EXPORT_NAME core)
target_include_directories(kmlip_core INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                                                "$<INSTALL_INTERFACE:include>")
target_link_libraries(kmlip_core INTERFACE Kokkos::kokkos)
