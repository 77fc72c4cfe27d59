cmake_minimum_required(VERSION 3.28)
project(chat CXX)

find_package(onednnl REQUIRED COMPONENTS models)
add_executable(chat main.cpp)
target_link_libraries(chat PRIVATE onednnl::models)
