"""The job can't tell that it is watched."""

import json
import os
import pty
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest
from support.doctor import DOCTOR, TIMEOUT, Run, wait_for

COUNTS_SIGNALS = """
    import pathlib, signal, time
    got = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: (got.append(number), print(number, flush=True)))
    print("ready", flush=True)
    while signal.SIGTERM not in got:
        time.sleep(0.01)
    raise SystemExit(3)
"""


def python(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


def doctor(*words, **options):
    return subprocess.run([*DOCTOR, *map(str, words)], capture_output=True, timeout=TIMEOUT, **options)


def test_input_output_arguments_descriptors_and_the_exit_code_pass_through(tmp_path):
    code = """
        import os, sys
        os.write(1, sys.stdin.buffer.read()), os.write(2, repr(sys.argv[2:]).encode())
        os.write(int(sys.argv[1]), b"extra")
        sys.exit(7)
    """
    with open(tmp_path / "extra", "wb") as extra:
        words = [*python(code), extra.fileno(), "--json", "$HOME *", "--"]
        result = doctor(*words, input=b"\x00\xff\r\n", pass_fds=[extra.fileno()])
    assert (result.returncode, result.stdout, (tmp_path / "extra").read_text()) == (7, b"\x00\xff\r\n", "extra")
    assert result.stderr.startswith(b"['--json', '$HOME *', '--']stepwell doctor: stable")


@pytest.mark.parametrize("has_own", [True, False])
def test_the_job_sees_the_same_python_with_or_without_its_own_sitecustomize(tmp_path, has_own):
    if has_own:
        # The doctor's own Python runs it too.
        (tmp_path / "sitecustomize.py").write_text("import sys\nif 'doctor' not in sys.orig_argv: print('mine')")
    code = """
        import os, signal, sys, threading
        print(sys.path, sys.modules.get("sitecustomize"), os.listdir("/proc/self/fd"), threading.active_count())
        print(sys.gettrace(), sys.excepthook, [signal.getsignal(number) for number in range(1, 32)])
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), "stepwell" in sys.modules)
    """
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    plain = subprocess.run(python(code), capture_output=True, env=env)
    assert plain.stdout.startswith(b"mine") == has_own
    assert doctor("--", *python(code), env=env).stdout == plain.stdout


def test_each_signal_arrives_once_whether_sent_to_the_doctor_or_to_the_group(tmp_path):
    run = Run(tmp_path, *python(COUNTS_SIGNALS), start_new_session=True)
    sends = [
        (os.kill, signal.SIGUSR1),
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGUSR1),
        (os.kill, signal.SIGTERM),
    ]
    for count, (send, number) in enumerate(sends, 1):
        wait_for(lambda count=count: len(run.out.split()) >= count)
        send(run.process.pid, number)
    assert run.wait().out.split()[1:] == [str(int(number)) for _, number in sends]
    assert run.process.returncode == run.report["exit_code"] == 3


def test_the_job_keeps_its_terminal(tmp_path):
    ours, theirs = pty.openpty()
    code = "import os; print([os.isatty(number) for number in range(3)], input())"
    with subprocess.Popen([*DOCTOR, "--", *python(code)], stdin=theirs, stdout=theirs, stderr=theirs):
        os.write(ours, b"typed\n")
    assert b"[True, True, True] typed" in os.read(ours, 4096)
    os.close(ours), os.close(theirs)


def test_a_job_outlives_a_killed_doctor(tmp_path):
    run = Run(tmp_path, *python(COUNTS_SIGNALS), env=os.environ | {"TMPDIR": str(tmp_path)})
    wait_for(lambda: run.out)
    job = next(child for child in psutil.Process(run.process.pid).children() if child.name() != "cat")
    run.process.kill()
    run.process.wait()
    job.terminate()
    assert wait_for(lambda: run.out.split()[1:]) == ["15"]


def test_a_job_outlives_a_bug_in_the_doctor(tmp_path):
    broken = """
        from stepwell._cli import main
        from stepwell._doctor.observe.observer import Observer
        Observer.look = lambda self: 1 / 0
        main()
    """
    job = python("import time; time.sleep(0.5); print('done')")
    result = subprocess.run([*python(broken), "doctor", "--", *job], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert "The doctor itself failed" in result.stderr


@pytest.mark.parametrize("moment", ["idle", "examined", "forked"])
def test_a_job_that_ends_with_no_descriptor_left_is_not_aborted(tmp_path, moment):
    """A thread that wakes during the teardown is ended by `pthread_exit`, for which glibc must open a library."""
    code = """
        import contextlib, os, pathlib, resource, sys, time, tracemalloc
        class SlowToTearDown:
            def __del__(self, sleep=time.sleep):
                sleep(1.5)
        folder = pathlib.Path(os.environ["STEPWELL_DOCTOR"])
        if sys.argv[1] == "examined":
            (folder / "mine").write_text("seconds=0.5 memory patiently")
            (folder / "mine").replace(folder / f"{os.getpid()}.ask")
            while not tracemalloc.is_tracing():
                time.sleep(0.001)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.suppress(OSError):
            while True:
                os.dup(1)
        if sys.argv[1] == "forked" and os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        sys.modules["slow"] = SlowToTearDown()
        sys.exit(7)
    """
    run = Run(tmp_path, *python(code), moment).wait()
    assert run.process.returncode == 7, run.err


def test_bursts_disturb_neither_threads_nor_forks_nor_signal_handlers(tmp_path):
    """The job asks its own probe for one burst after another, and checks its sums."""
    code = """
        import os, pathlib, signal, sys, threading, tracemalloc, zlib
        folder = pathlib.Path(os.environ["STEPWELL_DOCTOR"])
        ask, traced = folder / f"{os.getpid()}.ask", []
        def main():
            raised = caught = 0
            armed = False
            def alarm(*_):
                nonlocal raised, armed
                if armed:
                    armed, raised = False, raised + 1
                    raise TimeoutError
            signal.signal(signal.SIGALRM, alarm)
            signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
            while sum(a < b for a, b in zip(traced, traced[1:])) < 3 or raised < 3:
                if not traced or traced[-2:] == [True, False]:
                    (folder / "mine").write_text("seconds=0.1 memory descriptors threads files patiently")
                    (folder / "mine").replace(ask)
                try:
                    armed = True
                    assert sum([index for index in range(200)]) == 19900
                    armed = False
                except TimeoutError:
                    caught += 1
                thread = threading.Thread(target=zlib.compress, args=(bytes(10_000),))
                thread.start(), thread.join()
                traced.append(tracemalloc.is_tracing())
                if len(traced) % 20 == 0 and (child := os.fork()) is not None:
                    child or os._exit(bool(sys.gettrace() or tracemalloc.is_tracing()))
                    assert os.waitpid(child, 0)[1] == 0
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert raised == caught, (raised, caught)
        main()
    """
    run = Run(tmp_path, *python(code)).wait()
    assert run.process.returncode == 0, run.err
    assert run.err.startswith("stepwell doctor:")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 keeps its copy of a function's variables")
def test_a_burst_keeps_no_variable_alive_and_leaves_locals_alone(tmp_path):
    code = """
        import os, pathlib, time, tracemalloc, weakref
        folder = pathlib.Path(os.environ["STEPWELL_DOCTOR"])
        def burst():
            (folder / "mine").write_text("seconds=0.1 memory patiently")
            (folder / "mine").replace(folder / f"{os.getpid()}.ask")
            while not tracemalloc.is_tracing():
                time.sleep(0.001)
        def keeps_its_locals(answer):
            kept = locals()
            burst()
            assert kept["answer"] == answer == 42
        def main():
            data = set()
            reference = weakref.ref(data)
            keeps_its_locals(42)
            del data
            assert reference() is None
        main()
    """
    run = Run(tmp_path, *python(code)).wait()
    assert run.process.returncode == 0, run.err


def test_a_watched_pid_is_diagnosed_from_outside_and_left_running(tmp_path):
    leak = python("import os, time\nwhile True: os.pipe(), time.sleep(0.1)")
    with subprocess.Popen(leak) as job:
        try:
            words = [*DOCTOR, "--pid", str(job.pid), "--json", "report.json"]
            run = Run(tmp_path, doctor=words)
            wait_for(lambda: run.report["findings"])
            run.process.send_signal(signal.SIGINT)
            assert run.wait().process.returncode == 0 and job.poll() is None
        finally:
            job.kill()
    assert (run.finding["pid"], run.finding["kind"], run.finding["site"]) == (job.pid, "pipe", None)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([], 1, "expected either a command"),
        (["--pid", 4194303], 1, "no process 4194303"),
        (["--pid", 1, "--restart"], 1, "--restart needs"),
        (["--json", ".", "--", "touch", "ran"], 1, "--json: expected a file"),
        (["--", "./missing"], 127, "can't run './missing'"),
    ],
)
def test_bad_arguments_are_named_before_anything_runs(tmp_path, words, code, message):
    result = doctor(*words, cwd=tmp_path, text=True)
    assert result.returncode == code and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_reports_are_written_for_any_command_and_its_text_stays_text(tmp_path):
    words = [
        "--json",
        "/dev/stdout",
        "--html",
        tmp_path / "new" / "page.html",
        "sh",
        "-c",
        "sleep 0.5; kill $$",
        "<script>",
    ]
    result = doctor(*words)
    assert json.loads(result.stdout) == {"verdict": "stable", "exit_code": 143, "findings": [], "settled": False}
    page = (tmp_path / "new" / "page.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<polyline" in page and "http" not in page
