# cmake -S examples/c -B build && cmake --build build && build/encode build/net.weights 3 1 4
cmake_minimum_required(VERSION 3.16)
project(encode C)

find_package(Threads REQUIRED)
find_program(ANYSHAPE anyshape REQUIRED)
set(MODEL ${CMAKE_CURRENT_SOURCE_DIR}/../encoder)

add_custom_command(
  OUTPUT net.h net.o net.weights
  COMMAND ${ANYSHAPE} export ${MODEL} -o net
  DEPENDS ${MODEL}/model.json ${MODEL}/model.pdiparams
  VERBATIM)

add_executable(encode encode.c net.h net.o)
target_include_directories(encode PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(encode PRIVATE Threads::Threads $<$<PLATFORM_ID:Linux>:m>)
