"""Join a node to a Ray cluster on loopback, which `ray start` will not do. Arguments: address, CPUs, GPUs."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, gpus = sys.argv[1:]
size = {"num_cpus": int(cpus), "num_gpus": int(gpus), "object_store_memory": 90_000_000}
ports = dict.fromkeys(("node_manager_port", "min_worker_port", "max_worker_port"), 0)
node = Node(RayParams(gcs_address=address, include_log_monitor=False, **size, **ports), head=False)
print("Ray runtime started", flush=True)
signal.pause()
