"""A two-node Ray cluster on loopback. Prints its address and the second raylet's pid; runs until its input ends."""

import sys
import tempfile

from ray._private.node import Node
from ray.cluster_utils import Cluster

Node.start_api_server = lambda *_, **__: None  # it would query cloud metadata addresses

with tempfile.TemporaryDirectory(prefix="tal", dir="/tmp") as temp_dir:
    cluster, size = Cluster(), {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 80 * 2**20}
    cluster.add_node(**size, include_dashboard=False, temp_dir=temp_dir)
    second = cluster.add_node(**size)
    print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
    sys.stdin.read()
    cluster.shutdown()
