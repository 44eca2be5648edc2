file(GLOB sources CONFIGURE_DEPENDS src/*/*.cpp)
add_library(kmlip_torch SHARED ${sources})
target_include_directories(kmlip_torch PRIVATE src)
add_library(kmlip::torch ALIAS kmlip_torch)
set_target_properties(kmlip_torch PROPERTIES EXPORT_NAME torch)
target_compile_features(kmlip_torch PUBLIC cxx_std_20)
target_compile_definitions(kmlip_torch PRIVATE KMLIP_VERSION="${PROJECT_VERSION}"
                                               KMLIP_DEVICE_LIBRARY="${KMLIP_DEVICE_LIBRARY}"
                                               KMLIP_DEVICE_ARCH="${device_arch}")
target_include_directories(kmlip_torch PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                                              "$<INSTALL_INTERFACE:include>")
target_link_libraries(kmlip_torch PUBLIC kmlip::libtorch
                      PRIVATE "$<BUILD_INTERFACE:kmlip_backend_interface>" ${CMAKE_DL_LIBS})
# A program that only runs an exported model names no symbol of this library, and still needs its operators.
target_link_options(kmlip_torch INTERFACE
                    "$<INSTALL_INTERFACE:LINKER:--push-state,--no-as-needed,$<TARGET_FILE:kmlip::torch>,--pop-state>")
add_dependencies(kmlip_torch kmlip_backend)

# The macros that the host library is compiled with tell which instructions it may use.
separate_arguments(host_flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
if(NOT KMLIP_HOST_ARCH STREQUAL "none")
  list(APPEND host_flags -march=${KMLIP_HOST_ARCH})
endif()
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${host_flags} -dM -E -x c++ /dev/null OUTPUT_VARIABLE host_macros
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "__[A-Z0-9_]+__ 1\n" host_macros "${host_macros}")
list(SORT host_macros)
string(REGEX REPLACE " 1\n;?" "," host_macros "${host_macros}")
set_property(SOURCE src/dispatch/loader.cpp PROPERTY COMPILE_DEFINITIONS KMLIP_HOST_MACROS="${host_macros}")
