# Build from the repository's root. See docs/deploying.md.
#   docker build -f cluster/Dockerfile -t distrec:cpu .
#   docker build -f cluster/Dockerfile -t distrec:gpu --build-arg DEVICE=gpu .

# The name of a stage below, and of the extra that brings the one FBGEMM build which fits it.
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base
# KubeRay's health probes call wget. The cluster launcher copies files with rsync, over SSH.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*
# The launcher brings in private files that belong to the host's login user, whose ID is 1000.
RUN useradd --create-home --uid 1000 --shell /bin/bash ray
ENV PIP_DISABLE_PIP_VERSION_CHECK=1

FROM base AS cpu
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0

FROM base AS gpu
# PyPI's FBGEMM is linked against CUDA 13. torch's wheels bring CUDA, and the host brings the driver.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cu130 torch==2.13.0
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# hadolint ignore=DL3006
FROM ${DEVICE}
ARG DEVICE
# No virtual environment: the launcher's login shells reset PATH.
# The launcher's autoscaler needs boto3, which must be resolved with s3fs, since both pin botocore.
# TorchRec gets --no-deps, or it would put the CUDA build of FBGEMM on top of the CPU build.
# hadolint ignore=DL3013
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir -c /source/constraints.txt "/source[${DEVICE}]" boto3 \
    && pip install --no-cache-dir -c /source/constraints.txt --no-deps torchrec

USER 1000
# The launcher looks for HOME here, and otherwise takes it to be /root.
ENV HOME=/home/ray RAY_USAGE_STATS_ENABLED=0
WORKDIR /home/ray
COPY jobs jobs
# The launcher mounts Ray's token in .ray, which Docker would create for root. Without the bootstrap
# file, a head asks three cloud metadata services where it runs; the launcher writes its own over it.
# The CUDA build of FBGEMM cannot be imported without a driver, so only the CPU build is tried.
RUN mkdir .ray \
    && echo '{}' > ray_bootstrap_config.yaml \
    && python jobs/train.py --help > /dev/null \
    && if [ "${DEVICE}" = cpu ]; then python -c 'import distrec.embeddings.sharded'; fi
CMD ["bash"]
