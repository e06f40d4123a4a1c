"""One rank of a small job. STEPS is its length, and ACT what it does in place of its fourth all-reduce."""
import ctypes
import datetime
import os
import signal
import socket
import sys
import time

socket.sethostname(os.environ["NCCL_HOSTID"])
act = os.environ.get("ACT", "")

if act == "init-only":  # without PyTorch, which takes seconds to load
    import nvidia.nccl

    nccl = ctypes.CDLL(nvidia.nccl.__path__[0] + "/lib/libnccl.so.2")
    sys.exit(nccl.ncclCommInitAll(ctypes.byref(ctypes.c_void_p()), 1, None))

import torch
import torch.distributed as dist

if act == "never-join":
    time.sleep(600)
torch.cuda.set_device(0)
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=int(os.environ["JOIN_SECONDS"])))
data = torch.ones(65536, device="cuda")
for step in range(1, int(os.environ["STEPS"]) + 1):
    if step == 2:
        wait = datetime.timedelta(seconds=int(os.environ["WAIT_SECONDS"]))
        dist.distributed_c10d._set_pg_timeout(wait)
    if step == 4:
        print("step 4", flush=True)
        if act == "sleep":
            time.sleep(600)
        elif act in ("SIGSTOP", "SIGKILL", "SIGSEGV"):
            os.kill(os.getpid(), getattr(signal, act))
        elif act == "exit":
            os._exit(0)
        elif act == "raise":
            {}["label"]
        elif act == "allocate":
            torch.empty(1 << 42, device="cuda")
        elif act == "broadcast":
            dist.broadcast(data, 0)
            data[0].item()
            continue
        elif act == "other-size":
            data = torch.ones(1 << 22, device="cuda")
    dist.all_reduce(data.fill_(1))
    if data[0].item() != dist.get_world_size() and not os.environ.get("MISMATCHED"):
        raise SystemExit("the sum is wrong")
    time.sleep(float(os.environ.get("PAUSE_SECONDS", 0)))
dist.destroy_process_group()
