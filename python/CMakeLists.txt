find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

# Makes the extension PACKAGE._FOLDER of the sources in FOLDER, linked with the libraries given. It
# serves every Python from 3.10 on, because what differs between them is in nanobind-backend.
# The build tree holds an importable package: the extension, and links to the Python sources.
function(onnx2so_add_package package folder)
  set(built ${CMAKE_CURRENT_BINARY_DIR}/${package})
  file(MAKE_DIRECTORY ${built})
  file(GLOB modules CONFIGURE_DEPENDS ${package}/*.py ${package}/*.pyi ${package}/py.typed)
  foreach(module IN LISTS modules)
    cmake_path(GET module FILENAME name)
    file(CREATE_LINK ${module} ${built}/${name} SYMBOLIC)
  endforeach()

  onnx2so_find_sources(sources ${folder})
  nanobind_add_module(_${folder} NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN onnx2so
    BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend ${sources})
  target_link_libraries(_${folder} PRIVATE ${ARGN})
  target_link_options(_${folder} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(_${folder} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${built})
endfunction()

onnx2so_add_package(onnx2so runtime onnx2so_loader onnx2so_runtime Python::NumPy)
target_compile_definitions(_runtime PRIVATE ONNX2SO_VERSION="${PROJECT_VERSION}")

onnx2so_add_package(onnx2so_compiler compiler onnx2so_compiler)
foreach(folder IN ITEMS bin lib)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${folder}
    ${CMAKE_CURRENT_BINARY_DIR}/onnx2so_compiler/${folder} SYMBOLIC)
endforeach()
