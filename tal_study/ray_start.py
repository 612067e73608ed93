"""`python -m tal_study.ray_start` is `ray start` without usage reports or the API server.

That server queries cloud metadata addresses whatever the usage setting, and a study does not need it.
"""

import os

from tal_study.tuning.ray_connection import NO_REPORTS, without_api_server

if __name__ == "__main__":
    os.environ.update(NO_REPORTS)
    from ray.scripts.scripts import start

    with without_api_server():
        start()
