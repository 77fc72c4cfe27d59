cmake_minimum_required(VERSION 3.28)
project(starter CXX)
set(CMAKE_CXX_STANDARD 23 CACHE STRING "20 or 23")

find_package(onednnl REQUIRED)
add_executable(starter main.cpp)
target_link_libraries(starter PRIVATE onednnl::onednnl)
