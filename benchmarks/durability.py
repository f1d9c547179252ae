"""Real processes that write to a campaign and are killed, share it, or run out of disk.

Each trial returns its faults: acknowledged results that were lost or counted twice. The tests run
small versions of them.
"""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import manyarms as ma
from manyarms.campaign import StorageError

ARMS = 20


def create(path):
    """One arm per column and unit noise, so that a posterior mean gives away its count."""
    ma.Campaign.create(path, ma.Catalogue(np.eye(ARMS)), ma.Linear(), seed=0).close()


def kills(path, count):
    return _trial(path, [("kills", count)])


def shared(path, processes, writes):
    return _trial(path, [("rounds", writes // 2)] * processes)


def full_disk(path):
    return _trial(path, [("full_disk", 3)])


def _trial(path, jobs):
    """The number of acknowledged writes, and of faults."""
    create(path)
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, job, str(path), str(count)], stdout=subprocess.PIPE
        )
        for job, count in jobs
    ]
    with ThreadPoolExecutor(len(workers)) as pool:
        said = list(pool.map(lambda worker: worker.communicate()[0], workers))
    lines = [json.loads(line) for text in said for line in text.splitlines()]
    return len(lines), sum(worker.returncode != 0 for worker in workers) + faults(path, lines)


def faults(path, acknowledged):
    with ma.Campaign.open(path) as campaign:
        frame, means = campaign.export(), campaign.predict(range(ARMS))["mean"].to_numpy()
    held = {id: (action, reward) for id, action, reward in frame[:, :3].rows()}
    chosen = [id for id, _, reward in acknowledged if reward is None]
    lost = sum(
        id not in held or held[id][0] != action or reward not in (None, held[id][1])
        for id, action, reward in acknowledged
    )
    known = frame.drop_nulls("reward")
    totals = np.bincount(known["action"], known["reward"], ARMS)
    expected = totals / (1 + np.bincount(known["action"], minlength=ARMS))
    miscounted = np.count_nonzero(~np.isclose(means, expected, rtol=1e-9))
    return lost + len(chosen) - len(set(chosen)) + int(miscounted)


def _round(campaign):
    decision = campaign.choose()
    _acknowledge(decision, None)
    reward = float(1 + decision.id % 7)
    if decision.id % 20 == 0:  # so that kills land in rebuilds too
        campaign.observe(decision, -reward)
    campaign.observe(decision, reward, correct=True)
    _acknowledge(decision, reward)


def _acknowledge(decision, reward):
    os.write(1, f"{json.dumps([decision.id, decision.action, reward])}\n".encode())


def _rounds(path, count):
    with ma.Campaign.open(path) as campaign:
        for _ in range(count):
            _round(campaign)


def _kills(path, count):
    """Fork writers from a process whose kernels are loaded, and kill each as it works."""
    _rounds(path, 21)
    moments = random.Random(0)
    for _ in range(count):
        ready, signal_ready = os.pipe()
        if (writer := os.fork()) == 0:
            try:
                campaign = ma.Campaign.open(path)
                _round(campaign)
                os.write(signal_ready, b".")
                while True:
                    _round(campaign)
            finally:
                os._exit(1)
        os.close(signal_ready)
        os.read(ready, 1)
        os.close(ready)
        time.sleep(moments.uniform(0, 0.03))
        os.kill(writer, signal.SIGKILL)
        if os.waitstatus_to_exitcode(os.waitpid(writer, 0)[1]) != -signal.SIGKILL:
            sys.exit("a writer could not open the file or write to it")


def _full_disk(path, count):
    """Write until the file may grow no more, then carry on with the same object."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _rounds(path, 21)
    campaign, (usual, most) = ma.Campaign.open(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    for _ in range(count):
        resource.setrlimit(resource.RLIMIT_FSIZE, (campaign.path.stat().st_size, most))
        try:
            for _ in range(10_000):
                _round(campaign)
            sys.exit("the disk never filled")
        except StorageError:
            resource.setrlimit(resource.RLIMIT_FSIZE, (usual, most))
        if not campaign.predict(range(ARMS)).equals(ma.load(path).predict(range(ARMS))):
            sys.exit("memory ran ahead of the file")
        _round(campaign)


if __name__ == "__main__":
    job = {"rounds": _rounds, "kills": _kills, "full_disk": _full_disk}[sys.argv[1]]
    job(sys.argv[2], int(sys.argv[3]))
