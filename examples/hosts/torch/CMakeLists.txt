cmake_minimum_required(VERSION 3.25)
project(exported_model LANGUAGES CXX)

find_package(kmlip REQUIRED COMPONENTS torch)

add_executable(exported_model exported_model.cpp)
target_link_libraries(exported_model PRIVATE kmlip::torch)
