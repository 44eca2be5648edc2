file(GLOB sources CONFIGURE_DEPENDS src/*/*.cpp)
add_library(kmlip_torch SHARED ${sources})
target_include_directories(kmlip_torch PRIVATE src)
# Parsing torch's headers takes most of a file's time, so the files are compiled as two. Only one of those needs
# the dispatcher's headers.
set_target_properties(kmlip_torch PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP families)
list(FILTER sources INCLUDE REGEX "/(dispatch|interaction|potential)/[^/]+$")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP dispatch)
add_library(kmlip::torch ALIAS kmlip_torch)
set_target_properties(kmlip_torch PROPERTIES EXPORT_NAME torch)
target_compile_features(kmlip_torch PUBLIC cxx_std_20)
target_compile_definitions(kmlip_torch PRIVATE KMLIP_VERSION="${PROJECT_VERSION}")
target_include_directories(kmlip_torch PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                                              "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>"
                                              "$<INSTALL_INTERFACE:include>")
target_link_libraries(kmlip_torch PUBLIC kmlip::libtorch PRIVATE "$<BUILD_INTERFACE:kmlip_loader>")
# A program that only runs an exported model names no symbol of this library, and still needs its operators.
target_link_options(kmlip_torch INTERFACE
                    "$<INSTALL_INTERFACE:LINKER:--push-state,--no-as-needed,$<TARGET_FILE:kmlip::torch>,--pop-state>")
add_dependencies(kmlip_torch kmlip_backend)
