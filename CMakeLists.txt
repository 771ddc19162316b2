cmake_minimum_required(VERSION 3.24)
project(varjit LANGUAGES CXX)

option(VARJIT_CUDA "Build the CUDA back end if a toolkit is found" ON)
option(VARJIT_TESTS "Build the core's tests if GoogleTest is found" OFF)
option(VARJIT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
# pybind11, fmt and DLPack come from the interpreter's packages (see pyproject.toml) or the system.
# PyTorch ships dlpack.h too, so a build without isolation beside it needs no other package for that.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
                OUTPUT_VARIABLE python_path)
foreach(folder IN LISTS python_path)
  list(APPEND CMAKE_PREFIX_PATH "${folder}/pybind11" "${folder}/cmeel.prefix" "${folder}/tvm_ffi")
  list(APPEND torch_headers "${folder}/torch/include/ATen")
endforeach()
find_package(pybind11 3.1 CONFIG REQUIRED)
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED NO_CACHE)
find_file(DLPACK_HEADER NAMES dlpack/dlpack.h dlpack.h PATHS ${torch_headers} REQUIRED NO_CACHE)
configure_file("${DLPACK_HEADER}" include/dlpack/dlpack.h COPYONLY)

# Only the toolkit's headers are needed: its libraries and the driver are loaded at run time.
if(VARJIT_CUDA)
  find_package(CUDAToolkit 12.0)
endif()

file(GLOB_RECURSE templates CONFIGURE_DEPENDS codegen_templates/*.h)
add_custom_command(
  OUTPUT templates.cpp
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}/codegen_templates" -DOUTPUT=templates.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed_templates.cmake"
  DEPENDS ${templates} cmake/embed_templates.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp ops/*.cpp)
if(CUDAToolkit_FOUND)
  list(FILTER sources EXCLUDE REGEX "/backend/cuda/absent.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/backend/cuda/[a-z_]+.cpp$")
  list(APPEND sources "${PROJECT_SOURCE_DIR}/src/backend/cuda/absent.cpp")
endif()

add_library(core STATIC ${sources} templates.cpp)
target_include_directories(core PUBLIC src . codegen_templates)
target_include_directories(core SYSTEM PUBLIC "${FMT_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(core PUBLIC FMT_HEADER_ONLY)
target_compile_options(core PUBLIC -Wall -Wextra -Wno-missing-field-initializers
                                   $<$<BOOL:${VARJIT_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # which sees that a SmallVector copies its unused bytes too
  target_compile_options(core PUBLIC -Wno-maybe-uninitialized)
endif()
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(core PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <mutex>
                          <optional> <span> <string> <unordered_map> <variant> <vector> <fmt/core.h>)

file(GLOB bindings CONFIGURE_DEPENDS python/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${bindings})
target_include_directories(_core PRIVATE python)
target_include_directories(_core SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/include")
target_link_libraries(_core PRIVATE core)
target_precompile_headers(_core PRIVATE <pybind11/pybind11.h> <pybind11/numpy.h> <pybind11/stl.h>)
install(TARGETS _core LIBRARY DESTINATION varjit)

# With CMAKE_UNITY_BUILD there are five units. That is quicker from nothing, as small files spend their
# time on the same headers, but not after an edit. src/graph is one by itself: its flattened functions
# would take in all that they call in the other folders, and compile for many minutes.
set_target_properties(core _core PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources bindings)
  file(RELATIVE_PATH path "${PROJECT_SOURCE_DIR}" "${source}")
  string(REGEX MATCH "^src/(backend|graph)|^[a-z]+" folder "${path}")
  string(MAKE_C_IDENTIFIER "${folder}" group)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${group}")
endforeach()

if(VARJIT_TESTS)
  enable_testing()
  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    message(WARNING "GoogleTest is missing, so the core's tests will not be built or run. "
                    "On Debian, its package is libgtest-dev.")
  endif()
endif()
if(GTest_FOUND)
  add_executable(core_test tests/core/core_test.cpp tests/core/engine_test.cpp
                           tests/core/faults_test.cpp tests/core/graph_test.cpp
                           tests/core/kernel_test.cpp)
  target_compile_options(core_test PRIVATE -O1)  # they take longer to compile than to run
  target_link_libraries(core_test PRIVATE core GTest::gtest_main)
  add_test(NAME core COMMAND core_test)
endif()
