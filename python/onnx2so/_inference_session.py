"""The two ways into a program that was written for onnxruntime."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx2so._compile import source_of_model
from onnx2so._errors import CompileError, Error, LoadError
from onnx2so._io_binding import IOBinding, OrtValue, unwrapped
from onnx2so._options import compiler_options
from onnx2so._session import ModelMetadata, Session, TensorInfo, load
from onnx2so._session_options import DATA_FOLDER, own_options
from onnx2so._sources import KeptModel

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
ON_NVIDIA = (CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
# onnxruntime's own keywords, which do not change results.
IGNORED = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
# g (float[1] x) => (float[1] x) {}
EMPTY_MODEL = (
    b"\x08\x07:%\x12\x01gZ\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x04\n\x00\x10\r"
)

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any] | None] | None


def provider_library() -> str:
    """The plugin to give to `onnxruntime.register_execution_provider_library`."""
    from onnx2so._compiler import PROVIDER

    return str(PROVIDER.resolve())


def _by_name(providers: Providers, options: ProviderOptions) -> dict[str, dict[str, Any]]:
    names = [providers] if isinstance(providers, str) else list(providers or ())
    if options and len(options) != len(names):
        raise ValueError("provider_options must have an item for each of the providers")
    pairs = zip(names, options or [None] * len(names), strict=True)
    return {
        name if isinstance(name, str) else name[0]: dict(
            (given if isinstance(name, str) else name[1]) or {}
        )
        for name, given in pairs
    }


class InferenceSession:
    """onnxruntime's InferenceSession, on a library from the user's cache.

    Further keywords are those of `onnx2so.compile`, and `cpu` defaults to "native". Many threads
    may call `run` at once, and a session can be pickled. A ZipMap gives a list of dicts.

    If a CUDA or TensorRT provider comes before the CPU's but the GPU cannot be used, it warns and
    runs on the CPU. With `target="cuda"` it raises instead.

    onnxruntime's SessionOptions does not reveal custom operators, added initializers or fixed
    dimensions, so these have no effect here. The plugin of `provider_library` sees them.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **options: Any,
    ) -> None:
        self._given_options = sess_options
        self._own_options = own_options(sess_options)
        self._keywords = {name: x for name, x in options.items() if name not in IGNORED}
        source = source_of_model(path_or_bytes)
        folder = self._own_options.entries.get(DATA_FOLDER)
        self._source: Path | KeptModel = (
            source.absolute()
            if isinstance(source, Path)
            else KeptModel.of(source, Path(folder).absolute() if folder else None)
        )
        # Libraries that are built on onnxruntime read this.
        self._model_path = os.fspath(path_or_bytes) if isinstance(source, Path) else None
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Compiles for an NVIDIA GPU if one is asked for before the CPU, and is there."""
        asked = _by_name(providers, provider_options)
        first = next((name for name in asked if name in (CPU, *ON_NVIDIA)), CPU)
        if first != CPU or self._keywords.get("target") == "cuda":
            given = asked.get(first, {})
            device, stream = (int(given.get(k, 0)) for k in ("device_id", "user_compute_stream"))
            try:
                self._session = self._load("cuda", device=device, stream=stream)
                self._providers = {CUDA: given, CPU: {}}
                return
            except (CompileError, LoadError) as error:
                if "target" in self._keywords:
                    raise
                warnings.warn(f"running on the CPU, not with {first}: {error}", stacklevel=3)
        self._session = self._load("llvm")
        self._providers = {CPU: {}}

    def _load(self, target: str, **place: Any) -> Session:
        from onnx2so import _compiler

        source, options = self._source, self._own_options
        keywords = {"target": target, "cpu": "native", "dims": options.dims, **self._keywords}
        if isinstance(source, Path):
            library = _compiler.compile_cached(source, compiler_options(keywords, None))
        else:
            given = compiler_options(keywords, source.data_folder)
            library = _compiler.compile_cached(source.content[:], given)
        threads = options.intra_op_num_threads
        return load(library.path, threads=threads, zipmap=True, model=source, **place)

    @property
    def session(self) -> Session:
        """For what onnxruntime has no name for, such as `cancel` and state."""
        return self._session

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        return self._session.run(output_names or None, unwrapped(input_feed), run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: object = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`, with "" for no error."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except (Error, TypeError, MemoryError) as error:
                outputs, message = [], str(error) or type(error).__name__
            callback(outputs, user_data, message)

        self._workers.submit(work)

    @cached_property
    def _workers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._session.threads, "onnx2so")

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: object = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        if not isinstance(iobinding, IOBinding):
            raise TypeError("the binding must come from this session's io_binding()")
        iobinding._run(self._session, run_options)

    @cached_property
    def _sess(self) -> object:
        """For `onnxruntime.IOBinding(session)`, which Optimum makes even if it binds nothing."""
        from onnxruntime import SessionOptions
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Theirs

        options = SessionOptions()
        options.intra_op_num_threads = 1
        return Theirs(EMPTY_MODEL, options, [CPU])._sess

    def get_inputs(self) -> list[TensorInfo]:
        return self._session.get_inputs()

    def get_outputs(self) -> list[TensorInfo]:
        return self._session.get_outputs()

    def get_modelmeta(self) -> ModelMetadata:
        return self._session.get_modelmeta()

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return dict(self._providers)

    def get_session_options(self) -> Any:
        return self._given_options or self._own_options

    def disable_fallback(self) -> None:
        """A run never falls back on another provider, so there is nothing to change."""

    enable_fallback = disable_fallback

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> "InferenceSession":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        source = self._source
        return {
            "path_or_bytes": source if isinstance(source, Path) else source.content[:],
            "sess_options": self._own_options,
            "providers": list(self._providers.items()),
            **self._keywords,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        InferenceSession.__init__(self, **state)
