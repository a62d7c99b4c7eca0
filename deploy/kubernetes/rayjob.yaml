# One build, on a Ray cluster of its own that goes when the build ends. Needs KubeRay 1.6 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: smartcal-build
spec:
  # Replace this with your own build. Without --max-rows, large data sets need more memory.
  entrypoint: smartcal build openml-suite:99 --seeds 0,1,2 --small-calibration --max-rows 20000
  # A second attempt computes only what the first did not.
  backoffLimit: 2
  # A build that hangs, or whose pods never start, gives its nodes back after a day. Raise this for a
  # longer build. One that was stopped resumes when it is run again.
  activeDeadlineSeconds: 86400
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay puts a random token in a Secret, and gives it to every Ray container.
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          securityContext: &pod-security
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: smartcal:0.3.0
              env:
                - name: SMARTCAL_KB
                  valueFrom: {secretKeyRef: {name: smartcal, key: kb-url}}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
    workerGroupSpecs:
      - groupName: cpu
        # Change these three together.
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *pod-security
            containers:
              - name: worker
                image: smartcal:0.3.0
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
                securityContext: *container-security
      # KubeRay starts the build only once every pod runs, so ask for these only where there are GPU
      # nodes. Only text and image classifiers use them, and they need the [torch] image.
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *pod-security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: smartcal:0.3.0
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                securityContext: *container-security
  # KubeRay's own submitter has no security context, so a restricted namespace would refuse it.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      securityContext: *pod-security
      containers:
        - name: submitter
          image: smartcal:0.3.0
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext: *container-security
