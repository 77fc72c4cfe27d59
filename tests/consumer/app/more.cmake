# What follows is added to the starter's own file.
add_executable(app app/main.cpp)
target_link_libraries(app PRIVATE onednnl::onednnl)

add_executable(own)
target_sources(own PRIVATE FILE_SET CXX_MODULES FILES app/own.cppm)
target_link_libraries(own PRIVATE onednnl::onednnl)

find_package(onednnl REQUIRED COMPONENTS models)
find_package(PkgConfig REQUIRED)
pkg_check_modules(photos REQUIRED IMPORTED_TARGET libturbojpeg libpng libexif)
file(GLOB vision examples/vision/*.cpp)
add_executable(first examples/first.cpp)
add_executable(classify examples/classify.cpp examples/command_line.cpp ${vision})
set_target_properties(first classify PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)
target_include_directories(classify PRIVATE examples)
target_link_libraries(first PRIVATE onednnl::onednnl)
target_link_libraries(classify PRIVATE onednnl::models PkgConfig::photos)

find_package(onednnl REQUIRED COMPONENTS onnx mpi)
add_executable(optional promised/optional.cpp)
target_link_libraries(optional PRIVATE onednnl::onnx onednnl::mpi)
