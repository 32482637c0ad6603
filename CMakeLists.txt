cmake_minimum_required(VERSION 3.18...3.30)
project(stepwell LANGUAGES CXX)

option(STEPWELL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 17)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
if(STEPWELL_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  nanobind_add_module(_loops NOMINSIZE NOSTRIP ${sources})
  target_compile_options(_loops PRIVATE ${sanitizers} -O1 -g1)
  target_link_options(_loops PRIVATE ${sanitizers})
else()
  nanobind_add_module(_loops NOMINSIZE LTO ${sources})
endif()
# No fused multiply-adds: a sum tree must add up the same on every machine.
target_compile_options(_loops PRIVATE -Wall -Wextra -ffp-contract=off)
target_include_directories(_loops PRIVATE native)
target_link_libraries(_loops PRIVATE Threads::Threads)
install(TARGETS _loops LIBRARY DESTINATION stepwell/_native)
