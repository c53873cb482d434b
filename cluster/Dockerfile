# From the repository's root: docker build -f cluster/Dockerfile -t REGISTRY/calib .
# torch's wheel brings the CUDA libraries, and the node brings the driver: 580 or later, for CUDA 13.
FROM python:3.11-bookworm

WORKDIR /opt/calib
COPY pyproject.toml requirements.txt ./
COPY cluster/install.sh cluster/
RUN cluster/install.sh /opt/venv
# GKE mounts the driver under /usr/local/nvidia. Elsewhere NVIDIA's runtime adds the parts named here.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
# KubeRay starts Ray from a login shell, which resets PATH.
RUN echo 'export PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin' > /etc/profile.d/calib.sh

# For a RayJob, which ships no code of its own.
COPY README.md ./
COPY calib calib
COPY rayjobs rayjobs
RUN pip install --no-cache-dir --no-deps . && useradd --create-home --uid 1000 ray

USER ray
WORKDIR /home/ray
