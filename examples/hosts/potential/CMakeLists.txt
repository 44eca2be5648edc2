cmake_minimum_required(VERSION 3.25)
project(evaluate LANGUAGES CXX)

find_package(kmlip REQUIRED COMPONENTS potential)

add_executable(evaluate evaluate.cpp)
target_link_libraries(evaluate PRIVATE kmlip::potential)
