# One training run on KubeRay 1.6 or later. Fill in each FILL_IN; see docs/deploying.md.
# The role annotation and the node labels are those of Amazon EKS.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: distrec
  annotations:
    eks.amazonaws.com/role-arn: FILL_IN_S3_ROLE_ARN
# The pods never call Kubernetes. EKS mounts a separate token for the role.
automountServiceAccountToken: false
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distrec-train
spec:
  podSelector:
    matchLabels: {distrec/job: distrec-train}
  policyTypes: [Ingress]
  ingress:
    # Ray and NCCL choose ports at random, so the job's own pods may use any.
    - from:
        - podSelector:
            matchLabels: {distrec/job: distrec-train}
    # The operator asks the head how the job is doing.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: FILL_IN_OPERATOR_NAMESPACE}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {protocol: TCP, port: 8265}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distrec-train
spec:
  entrypoint: python jobs/train.py s3://FILL_IN_BUCKET/config.yaml cluster.workers=4 cluster.gpu=true
  # Each retry gets a new cluster, and resumes from the last checkpoint in the run's output.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {object-store-memory: "6000000000"}
      template:
        metadata:
          labels: &labels {distrec/job: distrec-train}
        spec:
          serviceAccountName: distrec
          nodeSelector: &on-demand {eks.amazonaws.com/capacityType: ON_DEMAND}
          securityContext: &non-root
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: &image FILL_IN_REGISTRY/distrec:gpu
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: "6", memory: 24Gi}
                limits: {cpu: "6", memory: 24Gi}
              volumeMounts: &mounts
                - {name: shared-memory, mountPath: /dev/shm}
          # For Ray's object store, with room left for NCCL. It counts against the pod's memory.
          volumes: &volumes
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        # One GPU each, so these three follow cluster.workers.
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {object-store-memory: "6000000000"}
        template:
          metadata:
            labels: *labels
          spec:
            serviceAccountName: distrec
            nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
            # PyPI's FBGEMM has no kernels for older GPUs, such as the T4 of g4dn or the V100 of p3.
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions:
                        - key: node.kubernetes.io/instance-type
                          operator: In
                          values: [g5.2xlarge, g6.2xlarge, g6e.2xlarge]
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            securityContext: *non-root
            containers:
              - name: worker
                image: *image
                env: *env
                securityContext: *unprivileged
                resources:
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
  # KubeRay's default submitter lacks the label, so the NetworkPolicy would shut it out.
  submitterPodTemplate:
    metadata:
      labels: *labels
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector: *on-demand
      securityContext: *non-root
      containers:
        - name: submitter
          image: *image
          env: *env
          securityContext: *unprivileged
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
