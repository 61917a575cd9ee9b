"""Every Paddle export and every kernel case, in the GPU's simulation and under `ptxas`."""

import shutil
from functools import partial

import anyshape
import pytest
from gpu_cases import VARIANTS, check_assembles, check_case, check_model, program_of
from harness import in_child
from paddle_corpus import CORPUS, NAMES
from simulated_gpu import compile_simulated

exactly = partial(compile_simulated, exact=True)
needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")


@pytest.mark.parametrize("name", NAMES)
def test_matches_paddle(name):
    in_child(check_model, exactly, name)


@pytest.mark.parametrize(("name", "dtype"), VARIANTS)
def test_kernels(name, dtype):
    in_child(check_case, exactly, name, dtype)


@needs_ptxas
@pytest.mark.parametrize("name", NAMES)
def test_models_assemble_without_spills(name, tmp_path):
    check_assembles(anyshape.load(CORPUS / name), tmp_path)


@needs_ptxas
@pytest.mark.parametrize(("name", "dtype"), VARIANTS)
def test_kernels_assemble_without_spills(name, dtype, tmp_path):
    check_assembles(program_of(name, dtype), tmp_path)
