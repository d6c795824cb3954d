#!/usr/bin/env bash
# Fuzzes one parser under the address and undefined-behaviour sanitizers. Needs clang 22, atheris and nanobind.
# Usage: tests/fuzz/run.sh blob|codebook|manifest [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$(command -v "${PYTHON:-.venv/bin/python}")
build=${BUILD:-build/fuzz}

# atheris's runtime lacks the two checks that are left out.
cmake -S native -B "$build" -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_FLAGS="-O1 -g1" \
    -DLI_SANITIZE="address,undefined,fuzzer-no-link;-fno-sanitize=vptr,function" \
    -DSKBUILD=ON -DSKBUILD_SABI_COMPONENT=Development.SABIModule \
    -DPython_EXECUTABLE="$(realpath -s "$python")" -Dnanobind_DIR="$("$python" -m nanobind --cmake_dir)"
cmake --build "$build"

runtime="$("$python" -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so"
LD_PRELOAD="$runtime libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0 OPENBLAS_NUM_THREADS=1 "$python" tests/fuzz/fuzz.py \
    "$build/_native.abi3.so" "$1" "$build/$1" -max_total_time="${2:-600}" -artifact_prefix="$build/$1-" -print_final_stats=1
