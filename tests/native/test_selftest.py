"""Builds native/selftest.cpp, which holds every kernel to the scalar one, under sanitizers and for Arm."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from li_adapter import _native

NATIVE = Path(__file__).parents[2] / "native"

pytestmark = pytest.mark.skipif(
    platform.system() != "Linux" or not shutil.which("cmake"), reason="needs Linux and CMake"
)


def run_selftest(folder, settings, emulator=()):
    subprocess.run(["cmake", "-S", NATIVE, "-B", folder, "-DCMAKE_CXX_FLAGS=-O1", *settings], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", "2"], check=True)
    return subprocess.run([*emulator, folder / "selftest"], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_clean_under_address_and_undefined_behaviour_sanitizers(tmp_path):
    static = "-DCMAKE_EXE_LINKER_FLAGS=-static-libstdc++ -static-libasan -static-libubsan"
    output = run_selftest(tmp_path, ["-DLI_SANITIZE=address,undefined", static])
    assert output.splitlines() == [f"checked {kernel}" for kernel in _native.kernels()]


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)
def test_neon_matches_scalar_under_emulation(tmp_path):
    cross = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
    ]
    assert "checked neon" in run_selftest(tmp_path, cross, ["qemu-aarch64", "-cpu", "neoverse-n1"])
    # A processor without the dot-product extension falls back.
    older = subprocess.check_output(["qemu-aarch64", "-cpu", "cortex-a53", tmp_path / "selftest"], text=True)
    assert older == "checked scalar\n"
