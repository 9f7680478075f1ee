# Builds abg_fast._C. setup.py drives it.
cmake_minimum_required(VERSION 3.26)
project(abg_fast LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# sm_80's code also runs on 86 and 87. sm_90 carries PTX for GPUs that are not listed.
set(architectures 80-real 89-real 90)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100-real 120-real)
endif()

add_library(hopper OBJECT
  csrc/hopper/hidden_grad.cu csrc/hopper/hidden_sums.cu csrc/hopper/input_grad.cu csrc/hopper/weight_grad.cu)
set_target_properties(hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)

pybind11_add_module(_C NO_EXTRAS csrc/bindings.cpp csrc/batch_norm.cu csrc/normalize.cu csrc/portable.cu)
set_target_properties(_C PROPERTIES CUDA_ARCHITECTURES "${architectures}")
target_include_directories(_C PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(_C PRIVATE hopper)
