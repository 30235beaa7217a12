"""Turns the core's LLVM assembly into native code. llvmlite is imported only once a tape has run long enough."""

import os
import platform
import threading
from typing import Any

lazy from llvmlite import binding as llvm

_PROCESSORS = {"baseline": "x86-64", "avx2": "x86-64-v3", "avx512": "x86-64-v4"}
"""The host's own name would tune for it, which made slower code."""
_BUSY = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child that was forked while another thread compiled would find llvmlite's lock held for ever.
    os.register_at_fork(before=_BUSY.acquire, after_in_parent=_BUSY.release, after_in_child=_BUSY._at_fork_reinit)  # type: ignore[attr-defined]


def compiled(isa: str, job: tuple[str, int]) -> tuple[list[int], Any]:
    """The addresses of a module's stages, and what keeps them alive. It sets no global option: Numba shares those."""
    module, stages = job
    with _BUSY:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        processor = _PROCESSORS[isa] if platform.machine() in ("x86_64", "AMD64") else ""
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(processor, opt=2, jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(module), machine)
        engine.finalize_object()
        return [engine.get_function_address(f"stage{k}") for k in range(stages)], engine
