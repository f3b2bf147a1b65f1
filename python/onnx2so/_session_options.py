"""onnxruntime's SessionOptions and RunOptions, for a program that has no onnxruntime."""

import warnings
from dataclasses import dataclass, field
from typing import Any

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(slots=True)
class SessionOptions:
    """Only `intra_op_num_threads`, fixed dimensions and the folder of external data have an effect.

    The others tune what onnx2so settles for itself.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = None
    execution_mode: Any = None
    execution_order: Any = None
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""
    entries: dict[str, str] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self.entries:
            raise RuntimeError(f"SessionOptions has no entry {key!r}")
        return self.entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size


@dataclass(slots=True)
class RunOptions:
    """Setting `terminate` stops the runs that were given this object."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


def own_options(given: Any) -> SessionOptions:
    """What counts of our options or of onnxruntime's, which cannot be pickled."""
    options = SessionOptions()
    if given is None:
        return options
    options.intra_op_num_threads = given.intra_op_num_threads
    options.dims = dict(getattr(given, "dims", {}))
    try:
        options.entries[DATA_FOLDER] = given.get_session_config_entry(DATA_FOLDER)
    except RuntimeError:
        options.entries.clear()
    if given.enable_profiling or given.optimized_model_filepath:
        warnings.warn(
            "onnx2so writes no profile and no optimised model; see 'onnx2so bench --profile'",
            stacklevel=3,
        )
    return options
