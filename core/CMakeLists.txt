add_library(kmlip_core INTERFACE)
add_library(kmlip::core ALIAS kmlip_core)
set_target_properties(kmlip_core PROPERTIES EXPORT_NAME core)
target_include_directories(kmlip_core INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                                                "$<INSTALL_INTERFACE:include>")
target_link_libraries(kmlip_core INTERFACE Kokkos::kokkos)

# The evaluator is headers alone too. A project finds the JSON library when it asks for this component.
add_library(kmlip_potential INTERFACE)
add_library(kmlip::potential ALIAS kmlip_potential)
set_target_properties(kmlip_potential PROPERTIES EXPORT_NAME potential)
target_link_libraries(kmlip_potential INTERFACE kmlip_core "$<TARGET_NAME_IF_EXISTS:nlohmann_json::nlohmann_json>")
