"""The native code builds for other machines, and works on aarch64 under qemu. `make platforms` runs it.

It needs Debian's `g++-aarch64-linux-gnu`, `mmdebstrap` and `qemu-user`.
"""

import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind
import pytest
from support.installs import CORE_NEEDS, ROOT, run, run_core_tests

NANOBIND = Path(nanobind.include_dir()).parent
DEBIAN, PYTHON = "bookworm", "3.11"
# These would measure the emulator's memory.
MEASURING_RAM = ["store/test_ram_budget.py", "store/test_long_reads.py"]


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """The files of Debian's Python for aarch64."""
    folder = tmp_path_factory.mktemp("aarch64")
    packages = "--include=python3,libpython3-dev,libstdc++6"
    run("mmdebstrap", "--variant=extract", "--architectures=arm64", packages, DEBIAN, folder)
    # qemu looks for each path in this folder first, so its `/dev/shm` would hide the real one.
    shutil.rmtree(folder / "dev")
    # Debian's own pyconfig.h only picks one for the compiler's target, and knows of none for macOS.
    headers = folder / "usr/include"
    shutil.copy(headers / f"aarch64-linux-gnu/python{PYTHON}/pyconfig.h", headers / f"python{PYTHON}")
    return folder


def build(compiler, system, module, link_flags=()):
    headers = [NANOBIND / "include", NANOBIND / "ext/robin_map/include", system / f"usr/include/python{PYTHON}"]
    flags = ["-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-DNDEBUG", f"-I{ROOT}/native"]
    flags += [f"-isystem{folder}" for folder in headers]
    sources = dict.fromkeys(ROOT.glob("native/**/*.cpp"), ("-Wall", "-Wextra", "-Werror"))
    sources[NANOBIND / "src/nb_combined.cpp"] = ("-fno-strict-aliasing",)

    def compile_one(source):
        target = module.with_name(f"{source.parent.name}-{source.stem}.o")
        run(*compiler, *flags, *sources[source], "-c", source, "-o", target)
        return target

    with ThreadPoolExecutor(2) as pool:
        run(*compiler, "-shared", *pool.map(compile_one, sources), *link_flags, "-o", module)


def test_it_builds_for_macos_on_arm64(system, tmp_path):
    compiler = [sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.11.0"]
    build(compiler, system, tmp_path / "_loops.so", ["-undefined", "dynamic_lookup"])
    # A 64-bit Mach-O file for arm64.
    assert (tmp_path / "_loops.so").read_bytes()[:8] == bytes.fromhex("cffaedfe 0c000001")


@pytest.fixture
def emulated_python(system, tmp_path):
    """A script that stands in for the interpreter, also as its `sys.executable`, with Stepwell installed."""
    packages = system / "usr/lib/python3/dist-packages"
    target = ["--target", packages, "--python-platform", "aarch64-manylinux_2_28", "--python-version", PYTHON]
    wanted = ["-c", ROOT / "constraints.txt", "-r", ROOT / "pyproject.toml", *CORE_NEEDS]
    run(sys.executable, "-m", "uv", "pip", "install", "--only-binary", ":all:", *target, *wanted)
    shutil.copytree(ROOT / "src/stepwell", packages / "stepwell", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    build(["aarch64-linux-gnu-g++", "-pthread"], system, tmp_path / "_loops.so")
    shutil.copy(tmp_path / "_loops.so", packages / "stepwell/_native")

    script = system / "usr/bin/emulated-python"
    qemu = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", system, "-0", script, system / f"usr/bin/python{PYTHON}"]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, qemu))} "$@"\n')
    script.chmod(0o755)
    return script


def test_the_core_tests_pass_on_aarch64(emulated_python, tmp_path):
    facts = "import platform, stepwell._native as native; print(platform.machine(), native.use_vector_unit(True))"
    assert run(emulated_python, "-c", facts).split() == ["aarch64", "True"]
    run_core_tests(emulated_python, tmp_path, without=MEASURING_RAM)
