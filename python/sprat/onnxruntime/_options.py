"""Options. One that could change a result is honoured or refused; the rest are only stored."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from sprat._model import precision_number
from sprat.onnxruntime import _errors


class GraphOptimizationLevel(IntEnum):
    """ORT_DISABLE_ALL runs the graph with no rewrite; any other level runs all of them."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# Entries that only tune ONNX Runtime's own threads, memory and rewrites.
_TUNING_ENTRIES = (
    "memory.",
    "optimization.disable_specified_optimizers",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.intra_op_thread_affinities",
    "session.set_denormal_as_zero",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "disable_synchronize_execution_providers",
)
# Entries with the one value that describes what sprat does.
_FIXED_ENTRIES = {
    "optimization.enable_gelu_approximation": "0",
    "session.load_model_format": "ONNX",
    "session.x64quantprecision": "1",
}
_PRECISION_ENTRY = "sprat.precision"
_CACHE_ENTRY = "sprat.cache"


def _checked_entry(key: str, value: str) -> str:
    if key.startswith(_TUNING_ENTRIES) or _FIXED_ENTRIES.get(key) == value:
        return value
    raise _errors.NotImplemented.refusing(f"the entry {key}={value}", "leave it out")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    """Settings for an InferenceSession. `intra_op_num_threads` sets sprat's threads.

    The config entries "sprat.precision" and "sprat.cache" are those options of `sprat.load`.
    """

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _shapes: dict[str, int] = field(default_factory=dict, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes a symbolic dimension."""
        self._shapes[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Takes sprat's own entries and those that cannot change a result, and no other."""
        if key == _PRECISION_ENTRY:
            precision_number(value)
        is_own = key in (_PRECISION_ENTRY, _CACHE_ENTRY)
        self._entries[key] = value if is_own else _checked_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def has_providers(self) -> bool:
        return False

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        raise _errors.NotImplemented.refusing(
            "denotations", "use add_free_dimension_override_by_name"
        )

    def add_initializer(self, name: Any, value: Any) -> NoReturn:
        raise _errors.NotImplemented.refusing(
            "replacing initializers", "put the values in the model's file"
        )

    add_external_initializers = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise _errors.NotImplemented.refusing(
            "ONNX Runtime's operator libraries", "use sprat.load(custom_ops=...)"
        )

    def _load_arguments(self) -> dict[str, Any]:
        if self.optimized_model_filepath:
            raise _errors.NotImplemented.refusing(
                "optimized_model_filepath", "leave it out, since rewriting happens at each load"
            )
        if self.enable_profiling:
            raise _errors.NotImplemented.refusing(
                "enable_profiling", "use session.model.profile(feeds) or 'sprat profile'"
            )
        return {
            "threads": max(self.intra_op_num_threads, 0),
            "plain": int(self.graph_optimization_level) == GraphOptimizationLevel.ORT_DISABLE_ALL,
            "shapes": self._shapes,
            "precision": self._entries.get(_PRECISION_ENTRY, "full"),
            "cache": self._entries.get(_CACHE_ENTRY),
        }


@dataclass(slots=True)
class RunOptions:
    """Settings for a run. Setting `terminate`, from any thread, stops the runs that use them."""

    terminate: bool = False

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Takes the entries that cannot change a result, and refuses the others."""
        self._entries[key] = _checked_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise _errors.NotImplemented.refusing("adapters", "merge them into the model's weights")

    def _is_terminated(self) -> bool:
        return self.terminate
