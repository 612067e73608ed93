# From the repository's root: docker build -f deploy/Dockerfile -t tal-study:0.3.0 .
FROM python:3.14-slim
# Without a compiler, trials run uncompiled. KubeRay's health checks call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /source/
COPY search_spaces /source/search_spaces
COPY tal_study /source/tal_study
RUN pip install --no-cache-dir "/source[cluster]"
