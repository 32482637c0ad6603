import signal
import subprocess

from scenarios.running import command, run, summary

import stepwell

SAVE_EVERY = 10


def interrupt(folder, number, episodes):
    """Signals an endless job once it has run that many episodes. Returns its first episode, exit code and output."""
    endless = command("slurm_resume.py", folder, "--episodes", 10**6, "--save-every", SAVE_EVERY)
    with subprocess.Popen(endless, stdout=subprocess.PIPE, text=True) as job:
        try:
            start = last_number(job.stdout.readline())
            for line in job.stdout:
                if line.startswith(f"episode {start + episodes} "):
                    job.send_signal(number)
                    break
            rest = job.stdout.read()
            return start, job.wait(), rest
        finally:
            job.kill()


def last_number(text):
    return int(text.split()[-1])


def test_a_job_that_is_preempted_and_killed_ends_with_the_same_weights(tmp_path):
    folder, saved = tmp_path / "preempted", 0
    for number, episodes in ((signal.SIGUSR1, 14), (signal.SIGTERM, 3)):
        start, code, rest = interrupt(folder, number, episodes)
        assert (start, code) == (saved, 75)
        saved = last_number(rest)
        assert saved >= start + episodes

    # This goes past a periodic checkpoint, and then half of the way to the next.
    start, code, _ = interrupt(folder, signal.SIGKILL, SAVE_EVERY - saved % SAVE_EVERY + SAVE_EVERY // 2)
    assert (start, code) == (saved, -signal.SIGKILL)
    with stepwell.open(folder / "live") as store:
        assert store.check() == []
        played = len(store.tables["replay"].episodes())
    assert played >= saved + SAVE_EVERY // 2

    resumed = run("slurm_resume.py", folder, "--episodes", played + 10)
    assert saved < last_number(resumed.splitlines()[0]) <= played
    undisturbed = summary(run("slurm_resume.py", tmp_path / "undisturbed", "--episodes", played + 10))
    assert summary(resumed) == undisturbed
    assert undisturbed["stored"] == undisturbed["steps"] > 500
    assert len(list(folder.glob("checkpoint-*"))) == 1
