"""The CPU kernels as they are built for processors other than this one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding, ir

from dtrunp.kernels.cpu import simd, tile
from dtrunp.network import devices


@pytest.mark.skipif("+avx2" not in simd.CPU_FEATURES, reason="this CPU cannot run AVX2")
def test_avx2_build_passes_the_backend_tests_with_bounds_checking():
    backend_tests = Path(__file__).with_name("test_cpu_backend.py")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"]
    command += [str(backend_tests), "-k", "not lstm and not gru"]
    environment = os.environ | {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
        "NUMBA_BOUNDSCHECK": "1",
    }
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout


def compile_for_neon(module):
    """Return the optimised AArch64 assembly of `module`, or skip if llvmlite cannot produce it."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple("aarch64-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this build of llvmlite has no AArch64 back end")
    machine = target.create_target_machine(features="+neon")
    parsed_module = binding.parse_assembly(str(module))
    pass_builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    pass_builder.getModulePassManager().run(parsed_module, pass_builder)
    return machine.emit_assembly(parsed_module)


def test_tile_does_not_spill_neon_registers(monkeypatch):
    shape = tile.TileShape(row_count=8, vector_count=2)
    monkeypatch.setattr(simd, "VECTOR_BYTES", 16)
    monkeypatch.setattr(simd, "HAS_BF16", False)
    monkeypatch.setattr(tile, "_TILE_SHAPES", [shape])
    module = ir.Module()
    function = tile.define_tile_function(module, ir.VectorType(ir.FloatType(), 4))
    function.linkage = ""  # external, so that it is kept although nothing calls it

    assembly = compile_for_neon(module)

    assert assembly.count("fmla") == shape.row_count * shape.vector_count
    inner_loop = assembly[assembly.index("fmla") : assembly.rindex("fmla")]
    assert "[sp" not in inner_loop, "the inner loop accesses the stack"


@pytest.mark.parametrize(
    ("has_bf16", "is_amd", "expected"),
    [(True, True, "bf16"), (True, False, "fp32"), (False, True, "fp32")],
)
def test_training_chooses_bf16_only_where_it_is_faster(monkeypatch, has_bf16, is_amd, expected):
    monkeypatch.setattr(devices, "HAS_BF16", has_bf16)
    monkeypatch.setattr(devices, "IS_AMD", is_amd)
    assert devices.choose_training_precision("cpu") == expected
