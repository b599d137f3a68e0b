cmake_minimum_required(VERSION 3.16)
project(outside CXX)
find_package(tracewire 0.1 REQUIRED)

add_executable(client client.cpp)
target_link_libraries(client PRIVATE tracewire::tracewire)

add_library(halves MODULE halves.cpp)
set_target_properties(halves PROPERTIES PREFIX "")
target_link_libraries(halves PRIVATE tracewire::plugin)
