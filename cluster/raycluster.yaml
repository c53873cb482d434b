# An autoscaling cluster for KubeRay 1.6 or later; see docs/clusters.md. Set the image, built from the Dockerfile.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: calib
spec:
  rayVersion: "2.61.0"  # that of requirements.txt; a test compares them
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}  # it runs drivers only
    template:
      spec:
        containers:
          - &ray
            name: ray
            image: REGISTRY/calib
            envFrom:
              - secretRef: {name: calib-keys, optional: true}  # HF_TOKEN, OPENAI_API_KEY, the bucket's keys
            env:  # these repeat the groups below, because a job cannot discover how far a cluster may grow
              - {name: CALIB_MAX_GPUS, value: "8"}
              - {name: CALIB_MAX_CPUS, value: "32"}
            resources:
              limits: {cpu: 4, memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 2
      labels: {calib/role: gpu}
      template:
        spec:
          # For spot nodes, add your cloud's nodeSelector, such as cloud.google.com/gke-spot: "true".
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *ray  # one pod for a node's GPUs, so that a model is downloaded once
              resources:
                limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4}
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      template:
        spec:
          containers:
            - <<: *ray
              resources:
                limits: {cpu: 8, memory: 16Gi}
