# Builds one extension, abg_fast._cpu or abg_fast._C, as EXTENSION says. setup.py drives it, once for each,
# so that a compiler that fails takes only its own extension with it.
cmake_minimum_required(VERSION 3.26)
project(abg_fast LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

if(EXTENSION STREQUAL "_cpu")
  pybind11_add_module(_cpu NO_EXTRAS csrc/cpu/bindings.cpp)

  # One copy of the kernels for an instruction set. bindings.cpp chooses among them at run time.
  function(add_kernels name)
    add_library(${name} OBJECT csrc/cpu/kernels.cpp)
    target_compile_definitions(${name} PRIVATE ABG_KERNELS=${name})
    target_compile_options(${name} PRIVATE -O2 -ffp-contract=fast -fno-strict-aliasing ${ARGN})
    target_link_libraries(_cpu PRIVATE ${name})
  endfunction()

  add_kernels(baseline)
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(__x86_64__ "" X86_64)
  if(X86_64)
    set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    add_kernels(avx2 -mfma -mavx2)
    add_kernels(avx512 ${avx512})
    add_kernels(avx512_bf16 ${avx512} -mavx512bf16)
  endif()
else()
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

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
endif()
