import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import STRESS

HERE = Path(__file__).parent
# Only for a hang.
TIMEOUT = 7200 if STRESS else 1800
_ASAN_OPTIONS = {"ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=512"}
# An intended race is known by the stack of its write, which a shorter history may have forgotten.
_TSAN_OPTIONS = {"TSAN_OPTIONS": f"report_thread_leaks=0:history_size=7:suppressions='{HERE / 'intended_races.txt'}'"}


@pytest.fixture(scope="session")
def shim_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", library, HERE / "shim.c", "-ldl", "-lrt"], check=True)
    return library


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test marked `apart` in a fresh interpreter, which is safe to fork, limit, patch and crash."""
    if not (mark := pyfuncitem.get_closest_marker("apart")):
        return None
    code = pyfuncitem.function.__code__
    values = {name: pyfuncitem.funcargs[name] for name in code.co_varnames[: code.co_argcount]}
    command = [sys.executable, "-m", "crashes.apart", pyfuncitem.path.stem, pyfuncitem.originalname, repr(values)]
    environment = os.environ | {
        "PYTHONPATH": str(HERE.parent),
        "LD_PRELOAD": str(pyfuncitem.funcargs["shim_library"]),
        "OPENBLAS_NUM_THREADS": "1",
    }
    if mark.kwargs.get("mounts"):
        command = [*_mount_namespace(), *command]
    if mark.kwargs.get("sanitized") and (folder := os.environ.get("STEPWELL_SANITIZED")):
        environment |= _sanitized(folder, "libasan.so") | _ASAN_OPTIONS
    if folder := os.environ.get("STEPWELL_THREAD_SANITIZED"):
        environment |= _sanitized(folder, "libtsan.so") | _TSAN_OPTIONS
        # Its shadow memory needs the program at fixed addresses.
        command = ["setarch", "--addr-no-randomize", "env", f"LD_PRELOAD={environment.pop('LD_PRELOAD')}", *command]
    process = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        code = process.wait(TIMEOUT)
    finally:
        # A failed test may leave children, stopped ones among them. Its process group is its own.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if code:
        pytest.fail(f"its process ended with {code}; see its output", pytrace=False)
    return True


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("apart") and "shim_library" not in item.fixturenames:
            item.fixturenames.append("shim_library")


def _mount_namespace():
    prefix = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user can't make a mount namespace")
    return prefix


def _sanitized(folder, runtime):
    (module,) = Path(folder).resolve().rglob("_loops*.so")
    # A sanitizer finds the C++ runtime's `throw` only if that is loaded at the start.
    names = [f"-print-file-name={name}" for name in (runtime, "libstdc++.so")]
    return {
        "LD_PRELOAD": " ".join(subprocess.check_output(["c++", name], text=True).strip() for name in names),
        "PYTHONMALLOC": "malloc",
        "STEPWELL_NATIVE_MODULE": str(module),
    }
