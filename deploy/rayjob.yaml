# A study as a KubeRay RayJob: kubectl apply -f deploy/rayjob.yaml
# Supply the image of deploy/Dockerfile, and a volume claim for the data and the study folder. Only the head mounts it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tal-study
spec:
  entrypoint: tal-study run lambda_r device=cuda data.root=/study/data --out /study/runs/lambda_r --address auto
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
          volumes:
            - name: study
              persistentVolumeClaim:
                claimName: tal-study
          containers:
            - name: head
              image: &image tal-study:0.3.0
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: disabled}
              volumeMounts:
                - {name: study, mountPath: /study}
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
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
