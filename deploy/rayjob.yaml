# A study as a KubeRay RayJob: kubectl apply -f deploy/rayjob.yaml
# Supply an image with tal-study installed, and a ReadWriteMany claim for the data and the study folder.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tal-study
spec:
  entrypoint: tal-study run lambda_r data.root=/shared/data --out /shared/runs/lambda_r --address auto
  backoffLimit: 3 # a retry gets a new cluster, and goes on from the study folder
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          volumes: &volumes
            - name: shared
              persistentVolumeClaim:
                claimName: tal-study
          containers:
            - name: head
              image: &image tal-study:0.2.0
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: disabled}
                - {name: TAL_STUDY_CACHE, value: /shared/cache}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            volumes: *volumes
            containers:
              - name: worker
                image: *image
                env: *env
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
