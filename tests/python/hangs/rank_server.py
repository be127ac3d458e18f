"""Imports torch and the frameworks once, and forks a rank for each request. A rank returns from
here into its program, so it exits as a script does.
"""

import contextlib
import gc
import json
import os
import select
import socket
import sys

import _stoker_agent as agent
import accelerate  # noqa: F401
import lightning  # noqa: F401
import programs
import torch._dynamo
import torch.distributed.fsdp  # noqa: F401

import stoker._job.watch.membership  # noqa: F401


def serve():
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(sys.argv[1])
    listener.listen()
    gc.freeze()
    print("ready", flush=True)
    lines = {}
    while sys.stdin not in (ready := select.select([listener, sys.stdin], [], [], 0.05)[0]):
        if ready:
            line = listener.accept()[0]
            _, outputs, _, _ = socket.recv_fds(line, 1, 2)
            request = json.loads(line.makefile().readline())
            if (pid := os.fork()) == 0:
                os.dup2(outputs[0], 1)
                os.dup2(outputs[1], 2)
                for one in (listener, line, *lines.values()):
                    one.close()
                return request
            for output in outputs:
                os.close(output)
            line.sendall(b"%10d" % pid)
            lines[pid] = line
        while lines and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with contextlib.suppress(OSError), lines.pop(ended[0]) as line:
                line.sendall(b"%10d" % ended[1])
    os._exit(0)


variables, folder, sys.argv[1:] = serve()
os.environ.update(variables)
os.chdir(folder)
agent.start()
agent.start_features()
programs.main()
