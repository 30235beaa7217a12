cmake_minimum_required(VERSION 3.26)
project(driftwell VERSION 0.2.0 LANGUAGES CXX)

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
option(DRIFTWELL_UNITY "Compile each folder as one unit: quicker from scratch, slower after an edit" ON)
option(DRIFTWELL_WERROR "Treat compiler warnings as errors" OFF)

find_package(Python 3.15 REQUIRED COMPONENTS Interpreter Development.Module)

# PATHS are searched last, so headers from conda or the system win over those from pip.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import pathlib, sys; print(*(pathlib.Path(p).as_posix() for p in sys.path if p), sep=';', end='')"
  OUTPUT_VARIABLE sites COMMAND_ERROR_IS_FATAL ANY)
list(TRANSFORM sites APPEND /cmeel.prefix OUTPUT_VARIABLE eigen_paths)
list(TRANSFORM sites APPEND /pythran OUTPUT_VARIABLE xsimd_paths)
find_package(pybind11 3.1 CONFIG REQUIRED PATHS ${sites})
# Eigen 3.4.0 rejects any range that spans two major versions, so it is asked for by itself.
find_package(Eigen3 3.4 CONFIG QUIET)
if(NOT Eigen3_FOUND)
  find_package(Eigen3 3.4...5 CONFIG REQUIRED PATHS ${eigen_paths})
endif()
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
    # Watching scopes keeps every SIMD value in memory, which is thirty times as slow again.
    list(APPEND flags -fsanitize=${DRIFTWELL_SANITIZE} -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope
      -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS)
    add_link_options(-fsanitize=${DRIFTWELL_SANITIZE})
  endif()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS cpp/*.cpp)
list(FILTER sources EXCLUDE REGEX "cpp/bindings/cpu.cpp$")
foreach(source IN LISTS sources)
  string(REGEX REPLACE ".*/cpp/([a-z]+)/.*" "\\1" part ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${part})
endforeach()
set(bindings ${sources})
list(FILTER bindings INCLUDE REGEX "cpp/bindings/")
list(FILTER sources EXCLUDE REGEX "cpp/bindings/")

# The same sources once per set, each a module of its own: linked together, their inline functions would mix.
foreach(isa IN LISTS DRIFTWELL_ISAS)
  set(module _core_${isa})
  add_library(solvers_${isa} OBJECT ${sources})
  add_library(bindings_${isa} OBJECT ${bindings})
  foreach(target solvers_${isa} bindings_${isa})
    set_target_properties(${target} PROPERTIES
      POSITION_INDEPENDENT_CODE ON UNITY_BUILD ${DRIFTWELL_UNITY} UNITY_BUILD_MODE GROUP)
    target_include_directories(${target} PRIVATE cpp)
    target_include_directories(${target} SYSTEM PRIVATE ${XSIMD_INCLUDE})
    target_link_libraries(${target} PRIVATE Eigen3::Eigen Threads::Threads)
    target_compile_options(${target} PRIVATE ${flags} ${flags_${isa}})
    # Eigen's own limit is 128 KB a buffer, which is the whole stack of some threads.
    target_compile_definitions(${target} PRIVATE
      EIGEN_STACK_ALLOCATION_LIMIT=20480 EIGEN_DONT_PARALLELIZE EIGEN_USE_AVX512_GEMM_KERNELS=0 EIGEN_USE_AVX512_TRSM_KERNELS=0)
  endforeach()
  if(NOT DRIFTWELL_UNITY)
    target_precompile_headers(solvers_${isa} PRIVATE cpp/core/simd.hpp cpp/core/matrix.hpp <functional> <map> <thread>)
    target_precompile_headers(bindings_${isa} PRIVATE cpp/bindings/common.hpp)
  endif()
  target_link_libraries(bindings_${isa} PRIVATE pybind11::headers Python::Module)
  target_compile_options(bindings_${isa} PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-O1>)
  target_compile_definitions(bindings_${isa} PRIVATE
    DRIFTWELL_MODULE=${module} DRIFTWELL_VERSION="${PROJECT_VERSION}" DRIFTWELL_EIGEN="${Eigen3_VERSION}")

  # The solvers come first, so that the linker keeps their better optimised copies of inline functions.
  Python_add_library(${module} MODULE WITH_SOABI $<TARGET_OBJECTS:solvers_${isa}> $<TARGET_OBJECTS:bindings_${isa}>)
  target_link_libraries(${module} PRIVATE Threads::Threads)
  install(TARGETS ${module} DESTINATION driftwell)
endforeach()

Python_add_library(_cpu MODULE WITH_SOABI cpp/bindings/cpu.cpp)
target_link_libraries(_cpu PRIVATE pybind11::headers)
install(TARGETS _cpu DESTINATION driftwell)
