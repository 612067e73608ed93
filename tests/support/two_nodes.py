"""A two-node Ray cluster on loopback. Prints its address and the second raylet's pid; runs until its input ends."""

import os
import sys
import tempfile

from ray.cluster_utils import Cluster

from tal_study.tuning.ray_connection import without_api_server

with tempfile.TemporaryDirectory(prefix="tal", dir="/tmp", ignore_cleanup_errors=True) as temp_dir:
    os.environ["RAY_TMPDIR"] = temp_dir
    cluster, size = Cluster(), {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 80 * 2**20}
    with without_api_server():
        cluster.add_node(**size, include_dashboard=False)
    second = cluster.add_node(**size)
    print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
    sys.stdin.read()
    cluster.shutdown()
