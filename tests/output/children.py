"""Runs in processes of their own, forked from one that has the libraries loaded."""

import itertools
import multiprocessing
import os
import resource
import signal
import sys
from dataclasses import replace

import torch

from tests.output.rigs import toy_render
from tests.toy_model import ToyModel
from videocontrolnet import Settings, VcnError, generate_shot
from videocontrolnet.datasets import render_dataset
from videocontrolnet.output import plots, video
from videocontrolnet.shot import Shot
from videocontrolnet.team import Team

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([__name__, "videocontrolnet.methods.noise_opt", "torch._dynamo"])
METHODS = {"framewise": {}, "paint": {}, "noise-opt": {"epochs": 3}}
FILE_EVENTS = ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
FAULT, INTERRUPTED = 2, 130


class Remembered(Shot):
    """A generated shot, cast once for all the children."""

    def __init__(self, kind, frames, size):
        shot = generate_shot(kind, frames, size)
        self.name, self.numbers, self.size, self.passes = shot.name, shot.numbers, size, frozenset({"depth"})
        self._depths = [shot.depth(t) for t in range(frames)]
        self._motions = [(shot.forward(t), shot.backward(t + 1)) for t in range(frames - 1)]

    def depth(self, t):
        return self._depths[t]

    def forward(self, t):
        return self._motions[t][0]

    def backward(self, t):
        return self._motions[t - 1][1]


SHOT = Remembered("pan", 14, (64, 40))


def run_all(*calls):
    """Each (function, *arguments) in a process, all at once. Gives their exit codes."""
    processes = [CONTEXT.Process(target=_exit_with, args=call) for call in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join(180)
        if process.is_alive():
            process.terminate()
    return [process.exitcode for process in processes]


def _exit_with(function, *arguments):
    torch.set_num_threads(1)
    try:
        try:
            function(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    except (VcnError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(FAULT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def strike(how):
    if how == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, resource.RLIM_INFINITY))
    else:
        os.kill(os.getpid(), {"kill": signal.SIGKILL, "interrupt": signal.SIGINT}[how])


def render_until(out, method, how=None, moment=None, overwrite=False, prompt="brick", team=None):
    """Struck just before its `moment`-th change to the disk. An unharmed run notes how many it made."""
    video.CODINGS["h264"] = replace(video.CODINGS["h264"], segment=5)
    plots.save_loss_plot = lambda values, file: file.write_text("A real plot takes longer than the whole run.")
    changes, model = itertools.count(), ToyModel()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in FILE_EVENTS) and next(changes) == moment:
            strike(how)

    sys.addaudithook(watch)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = {"model": model, "method": method, "overwrite": overwrite, "prompt": prompt, "team": team}
    toy_render(SHOT, out, **options | METHODS[method])
    if how is None:
        notes = out.parent.with_suffix(f".{team.rank if team else 0}.notes")
        notes.write_text(f"{next(changes)} {model.evaluations}")


def notes(out, rank=0):
    """How many changes to the disk, and how many evaluations, the last unharmed run made."""
    return tuple(map(int, out.parent.with_suffix(f".{rank}.notes").read_text().split()))


def as_rank(rank, port, function, *arguments):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    with Team.join() as team:
        function(*arguments, team=team)


def data_set(shots, out, team):
    model = ToyModel()
    outcomes = render_dataset(shots, out, Settings(), seeds=[0, 1], model=model, team=team)
    out.with_suffix(f".{team.rank}").write_text(f"{''.join(each.status[0] for each in outcomes)} {model.evaluations}")
