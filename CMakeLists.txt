cmake_minimum_required(VERSION 3.26)
project(driftwell VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

set(all_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  list(APPEND all_sets avx2 avx512)
endif()
set(DRIFTWELL_ISAS "${all_sets}" CACHE STRING "Instruction sets to build, from: ${all_sets}")
set(DRIFTWELL_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")
option(DRIFTWELL_WERROR "Treat compiler warnings as errors" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# PATHS are searched last, so headers from conda or the system win over those from pip.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import pathlib, sys; print(*(pathlib.Path(p).as_posix() for p in sys.path if p), sep=';', end='')"
  OUTPUT_VARIABLE sites COMMAND_ERROR_IS_FATAL ANY)
list(TRANSFORM sites APPEND /cmeel.prefix OUTPUT_VARIABLE eigen_paths)
list(TRANSFORM sites APPEND /pythran OUTPUT_VARIABLE xsimd_paths)
find_package(pybind11 3 CONFIG REQUIRED PATHS ${sites})
find_package(Eigen3 3.4...5 CONFIG REQUIRED PATHS ${eigen_paths})
find_package(Threads REQUIRED)

function(xsimd_is_recent accepted folder)
  file(STRINGS "${folder}/xsimd/config/xsimd_config.hpp" line REGEX "define XSIMD_VERSION_MAJOR")
  string(REGEX MATCH "[0-9]+" major "${line}")
  if(major LESS 14)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(XSIMD_INCLUDE xsimd/xsimd.hpp PATHS ${xsimd_paths} VALIDATOR xsimd_is_recent REQUIRED)
message(STATUS "Eigen ${Eigen3_VERSION} in ${Eigen3_DIR}; xsimd in ${XSIMD_INCLUDE}")

if(MSVC)
  set(flags /bigobj /fp:precise)
  set(flags_avx2 /arch:AVX2)
  set(flags_avx512 /arch:AVX512)
else()
  # Contraction is off so that one path and a block of paths round alike: the code asks for each FMA itself.
  set(flags -O2 -Wall -Wextra -ffp-contract=off -fno-math-errno $<$<BOOL:${DRIFTWELL_WERROR}>:-Werror>)
  set(flags_avx2 -march=x86-64-v3)
  set(flags_avx512 -march=x86-64-v4)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    list(APPEND flags -fvect-cost-model=dynamic -ftree-vectorize -Wno-psabi)
    # GCC's own AVX-512 intrinsics leave a register undefined on purpose, and then warn about it.
    list(APPEND flags_avx512 -mprefer-vector-width=512 -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
  if(DRIFTWELL_SANITIZE)
    list(APPEND flags -fsanitize=${DRIFTWELL_SANITIZE} -fno-sanitize-recover=all -g1)
    add_link_options(-fsanitize=${DRIFTWELL_SANITIZE})
  endif()
endif()

file(GLOB sources CONFIGURE_DEPENDS cpp/*/*.cpp)
list(FILTER sources EXCLUDE REGEX "bindings/cpu.cpp$")
set(bindings ${sources})
list(FILTER bindings INCLUDE REGEX "cpp/bindings/")
if(NOT MSVC)
  set_source_files_properties(${bindings} PROPERTIES COMPILE_OPTIONS -O1)
endif()

# The same sources once per set, each a module of its own: linked together, their inline functions would mix.
foreach(isa IN LISTS DRIFTWELL_ISAS)
  set(module _core_${isa})
  Python_add_library(${module} MODULE WITH_SOABI ${sources})
  target_include_directories(${module} PRIVATE cpp)
  target_include_directories(${module} SYSTEM PRIVATE ${XSIMD_INCLUDE})
  target_link_libraries(${module} PRIVATE pybind11::headers Eigen3::Eigen Threads::Threads)
  target_compile_options(${module} PRIVATE ${flags} ${flags_${isa}})
  target_compile_definitions(${module} PRIVATE
    DRIFTWELL_MODULE=${module} DRIFTWELL_VERSION="${PROJECT_VERSION}" DRIFTWELL_EIGEN="${Eigen3_VERSION}"
    EIGEN_DONT_PARALLELIZE
    EIGEN_USE_AVX512_GEMM_KERNELS=0 EIGEN_USE_AVX512_TRSM_KERNELS=0)
  target_precompile_headers(${module} PRIVATE cpp/core/simd.hpp cpp/core/matrix.hpp <functional> <map> <thread>)
  install(TARGETS ${module} DESTINATION driftwell)
endforeach()

Python_add_library(_cpu MODULE WITH_SOABI cpp/bindings/cpu.cpp)
target_include_directories(_cpu SYSTEM PRIVATE ${XSIMD_INCLUDE})
target_link_libraries(_cpu PRIVATE pybind11::headers)
install(TARGETS _cpu DESTINATION driftwell)
