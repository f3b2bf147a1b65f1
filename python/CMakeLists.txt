find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

# The build tree holds an importable package: the extensions, and links to the Python sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/onnx2so)
file(GLOB modules CONFIGURE_DEPENDS onnx2so/*.py onnx2so/*.pyi onnx2so/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
install(FILES ${modules} DESTINATION onnx2so COMPONENT python)

# Makes the extension onnx2so._FOLDER of the sources in FOLDER, linked with the libraries given.
function(onnx2so_add_extension folder)
  onnx2so_find_sources(sources ${folder})
  nanobind_add_module(_${folder} NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
  target_link_libraries(_${folder} PRIVATE ${ARGN})
  target_link_options(_${folder} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(_${folder} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
endfunction()

onnx2so_add_extension(runtime onnx2so_loader onnx2so_runtime Python::NumPy)
target_compile_definitions(_runtime PRIVATE ONNX2SO_VERSION="${PROJECT_VERSION}")
onnx2so_add_extension(compiler onnx2so_provider)
