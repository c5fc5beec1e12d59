cmake_minimum_required(VERSION 3.24)
project(jitney_ops LANGUAGES CXX)

# Each is a folder of csrc/ holding op.cpp, cpu.cpp and kernel.cu.
set(OPS batched_nms masked_pool resize_normalize sparse_matmul)
# These have no kernel.cu.
set(CPU_OPS int8_rows)

include(CMakeDependentOption)
cmake_dependent_option(JITNEY_CUDA "Build the CUDA kernels" ON
  "CMAKE_SYSTEM_NAME STREQUAL Linux;CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64" OFF)
option(JITNEY_SHARED_CUDART "Link the shared CUDA runtime, which must then be found at run time" OFF)

add_library(jitney_ops MODULE csrc/library.cpp csrc/common/row_sum.cpp csrc/glue/op.cpp csrc/glue/registration.cpp)
foreach(op IN LISTS OPS CPU_OPS)
  target_sources(jitney_ops PRIVATE csrc/${op}/op.cpp csrc/${op}/cpu.cpp)
endforeach()
target_include_directories(jitney_ops PRIVATE csrc)
target_compile_features(jitney_ops PRIVATE cxx_std_17)
target_compile_definitions(jitney_ops PRIVATE JITNEY_CUDA=$<BOOL:${JITNEY_CUDA}>)
# Without -fno-trapping-math, GCC does not vectorise loops that choose between two floats.
# Without -ffp-contract=off, processors with fused multiply-add would round differently from the rest.
target_compile_options(jitney_ops PRIVATE -Wall -Wextra -fno-trapping-math -ffp-contract=off -fopenmp-simd)
set_target_properties(jitney_ops PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
install(TARGETS jitney_ops LIBRARY DESTINATION jitney_ops)

add_library(jitney_json MODULE ../service/csrc/json_numbers.cpp ../service/csrc/json_tables.cpp)
target_compile_features(jitney_json PRIVATE cxx_std_17)
target_compile_options(jitney_json PRIVATE -Wall -Wextra)
install(TARGETS jitney_json LIBRARY DESTINATION jitney)

if(JITNEY_CUDA)
  # nvcc is called directly, because CMake's CUDA support would prefer a toolkit installed on the system.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "from importlib.metadata import distribution; print(distribution('nvidia-cuda-nvcc').locate_file('nvidia/cu13'))"
    OUTPUT_VARIABLE toolkit OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  message(STATUS "CUDA toolkit: ${toolkit}")

  foreach(source IN LISTS OPS)
    list(APPEND cuda_sources ${source}/kernel.cu)
  endforeach()
  foreach(source IN LISTS cuda_sources ITEMS common/cuda_error.cu)
    string(MAKE_C_IDENTIFIER ${source} object)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${object}.o)
    # One PTX, assembled once for each family of GPUs and kept for later ones, is the quickest to build.
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${toolkit}/bin/nvcc -std=c++17 -O3 -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-fvisibility=hidden
        -arch=compute_75 -code=sm_75,sm_80,sm_90,sm_100,sm_120,compute_75
        -I${PROJECT_SOURCE_DIR}/csrc -MD -MF ${object}.d -c ${PROJECT_SOURCE_DIR}/csrc/${source} -o ${object}
      DEPENDS csrc/${source}
      DEPFILE ${object}.d
      VERBATIM)
    target_sources(jitney_ops PRIVATE ${object})
  endforeach()

  if(JITNEY_SHARED_CUDART)
    target_link_libraries(jitney_ops PRIVATE ${toolkit}/lib/libcudart.so.13)
  else()
    target_link_libraries(jitney_ops PRIVATE ${toolkit}/lib/libcudart_static.a dl pthread rt)
  endif()
  # Keep our cudart apart from onnxruntime's, and loaded when the last session goes.
  target_link_options(jitney_ops PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete LINKER:--no-undefined)
endif()
