# An autoscaling cluster on Google Cloud; see docs/clusters.md. Set the project, region and zone.
cluster_name: calib
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5
upscaling_speed: 4

provider:
  type: gcp
  project_id: my-project
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs drivers only
    node_config:
      machineType: n2-standard-8
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 300
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    labels: {calib/role: gpu}
    node_config:
      machineType: a2-ultragpu-4g  # 4 A100 of 80 GB
      disks: *disks
      serviceAccounts: &bucket_access
        - email: default
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]
      scheduling:
        onHostMaintenance: TERMINATE
        # provisioningModel: SPOT
  cpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 16}
    node_config:
      machineType: n2-highcpu-16
      disks: *disks
      serviceAccounts: *bucket_access
      # scheduling: {provisioningModel: SPOT}

# Paths are relative to where `ray up` runs: the repository's root.
file_mounts:
  ~/calib/pyproject.toml: pyproject.toml
  ~/calib/requirements.txt: requirements.txt
  ~/calib/cluster/install.sh: cluster/install.sh
  ~/calib/keys.env: ~/.calib/keys.env  # NAME=VALUE lines, such as HF_TOKEN; it may be empty

setup_commands:
  - sudo apt-get update -q && sudo apt-get install -qy python3-venv python3-dev build-essential
  - bash ~/calib/cluster/install.sh ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The limits repeat the node types above, because a job cannot discover how far a cluster may grow.
head_start_ray_commands:
  - ray stop
  - >-
    set -a; source ~/calib/keys.env; CALIB_MAX_GPUS=8 CALIB_MAX_CPUS=32; ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    set -a; source ~/calib/keys.env; ulimit -n 65536;
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
