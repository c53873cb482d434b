# One job on the cluster of raycluster.yaml, which grows for it and shrinks afterwards. Set the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: calib-quickstart
spec:
  entrypoint: python -m rayjobs run quickstart --out s3://MY-BUCKET/quickstart
  clusterSelector:
    ray.io/cluster: calib
