# For a cluster whose nodes lack calib's libraries. From the repository's root:
#   ray job submit --runtime-env cluster/runtime-env.yaml -- python -m rayjobs ...
# The nodes must run the Ray of requirements.txt. Anyone with the Jobs API can read this file's values,
# so keys never go here.
working_dir: .
pip:
  - -c ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/requirements.txt
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}[gpu,qlora]
config:
  setup_timeout_seconds: 1800
