"""The GPU kernels in Numba's simulator, and compiled to PTX.

The simulator has to be selected before Numba is imported, so one test runs this file again in a
subprocess, where the other half of its tests is defined.
"""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest

import dtrunp
from dtrunp.kernels.cells import list_cell_names
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.network import devices
from dtrunp.network.architecture import create_default_architecture, create_paper_architecture
from dtrunp.nn.adam import Adam

from ..support.builders import (
    assert_passes_match,
    make_random_batch,
    make_random_network,
    make_random_softmax_inputs,
    make_tiny_architecture,
    run_forward_backward,
)
from ..support.midi import make_melody, save_midi

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
SINGLE_LAYERS = {"encoder_layers": 1, "decoder_layers": 1}  # the simulator is slow


class RecordingDevice:
    """A device that runs nothing, and records the last arguments of each kernel."""

    multiprocessor_count = 132

    def __init__(self):
        self.arguments_by_kernel = {}
        self.upload_matrix = mock.Mock()
        self.multiply_matrices = mock.Mock()

    def allocate_zeros(self, row_count, column_count, dtype=np.float32):
        return np.zeros((row_count, column_count), dtype)

    def download_matrix(self, matrix):
        return matrix

    def count_resident_blocks(self, *_):
        return self.multiprocessor_count

    def launch_kernel(self, kernel, grid, thread_count, *arguments, cooperative=False):
        self.arguments_by_kernel[kernel] = arguments


if IS_SIMULATED:

    @pytest.mark.parametrize("cell", list_cell_names())
    def test_simulated_gradients_match_cpu(cell):
        if cell == "dtru":
            architecture = make_tiny_architecture("roll", cell, 4, clock=(1, 2), **SINGLE_LAYERS)
        else:
            architecture = make_tiny_architecture(
                "roll", cell, 4, uses_logit_factors=False, embedding_size=0, **SINGLE_LAYERS
            )
        batch = make_random_batch(architecture, slot_count=3, window_steps=3, note_count=3)
        actual, expected = (
            run_forward_backward(make_random_network(architecture, backend), batch, dropout=0.2)
            for backend in (devices.open_backend("cuda"), CpuBackend())
        )
        assert_passes_match(actual, expected, 1e-4)

    def test_simulated_softmax_with_logit_biases_matches_cpu():
        inputs, outputs = make_random_softmax_inputs(np.random.default_rng(0), 3, 11)
        results = []
        for backend in devices.open_backend("cuda"), CpuBackend():
            doutputs = backend.copy_to_device(outputs.astype(np.float32))
            losses = backend.allocate_zeros(len(outputs), 1)
            backend.compute_softmax_loss(doutputs, losses, inputs, 0.5)
            results.append(
                np.hstack([backend.download_matrix(doutputs), backend.download_matrix(losses)])
            )
        np.testing.assert_allclose(*results, atol=1e-5)

    def test_simulated_adam_matches_cpu():
        host_values, host_gradient = np.random.default_rng(0).normal(size=(2, 1, 50))
        results = []
        for backend in devices.open_backend("cuda"), CpuBackend():
            values = backend.copy_to_device(host_values)
            gradient = backend.copy_to_device(host_gradient)
            adam = Adam(
                backend, values, gradient, max_gradient_norm=1, weight_decay=0.1, averaging_steps=5
            )
            squared_norms = [adam.step(0.1).sum() for _ in range(3)]
            results.append([*squared_norms, *values[0], *adam.averaged_values[0]])
        np.testing.assert_allclose(*results, rtol=1e-4)

    def test_simulated_training_matches_cpu(tmp_path):
        song = save_midi(make_melody([60, 62]), tmp_path / "song.mid")
        architecture = make_tiny_architecture(units=3, uses_logit_factors=False, **SINGLE_LAYERS)
        initial_model = tmp_path / "initial"
        weights = make_random_network(architecture).copy_weights()
        dtrunp.Model(architecture, weights).save(initial_model)
        options = {"batch": 1, "window": 2, "max_updates": 1, "precision": "fp32"}
        bits_per_note = {}
        for device in "cuda", "cpu":
            result = dtrunp.train(
                song, tmp_path / device, device=device, init=initial_model, **options
            )
            evaluation = dtrunp.evaluate(result.model, song, split="all")
            bits_per_note[device] = evaluation.joined.bits_per_note
        assert bits_per_note["cuda"] == pytest.approx(bits_per_note["cpu"], rel=1e-4)

else:

    def test_kernels_pass_in_simulator():
        command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", __file__]
        result = subprocess.run(
            command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert f"{len(list_cell_names()) + 3} passed" in result.stdout

    @pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs numba-cuda")
    def test_kernels_compile_to_ptx_without_doubles_or_local_memory():
        from dtrunp.kernels.cuda.backend import CudaBackend
        from dtrunp.kernels.cuda.build import compile_to_cubin, compile_to_ptx

        capability = 8, 0
        device = RecordingDevice()
        for cell in list_cell_names():
            if cell == "lstm":  # the paper's has the most weights to fit in registers
                architecture = create_paper_architecture(cell)
            else:
                architecture = replace(create_default_architecture(), cell=cell)
            network = make_random_network(architecture, CudaBackend(device=device))
            run_forward_backward(network, make_random_batch(architecture, 2, 2), dropout=0.1)
            Adam(network.backend, network.values, network.gradient).step(0.1)
        row_kernel_count = 5
        assert len(device.arguments_by_kernel) == row_kernel_count + 2 * len(list_cell_names())

        with mock.patch(
            "numba.cuda.dispatcher.get_current_device",
            return_value=mock.Mock(compute_capability=capability),
        ):
            for kernel, arguments in device.arguments_by_kernel.items():
                ptx = compile_to_ptx(kernel, arguments, capability)
                assert ".entry" in ptx, kernel
                assert ".f64" not in ptx, kernel
                assert ".local" not in ptx, kernel
            cubin = compile_to_cubin(kernel, arguments, capability)
        assert cubin.code.startswith(b"\x7fELF")
        assert cubin.entry_name.encode() in cubin.code
        # With the compiler removed, the result can only come from the cache.
        with mock.patch("dtrunp.kernels.cuda.build.compile_to_ptx", None):
            assert compile_to_cubin(kernel, arguments, capability) == cubin

    def test_device_that_disagrees_with_cpu_is_rejected():
        devices._check_against_cpu(CpuBackend(), make_tiny_architecture())
        faulty_backend = CpuBackend()
        faulty_backend.tanh_backward = lambda dy, y: None
        with pytest.raises(dtrunp.InputError, match="disagrees"):
            devices._check_against_cpu(faulty_backend, make_tiny_architecture())

    def test_missing_cuda_extra_is_reported_without_fallback(cli, monkeypatch, tmp_path):
        monkeypatch.setitem(sys.modules, "dtrunp.kernels.cuda.device", None)
        assert "cuda extra" in cli("train", "--data", "demo", "--device", "cuda", status=1).stderr
        assert not list(tmp_path.iterdir())
