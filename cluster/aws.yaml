# A Ray cluster on EC2, for `ray up`. Fill in each FILL_IN; see docs/deploying.md.
cluster_name: distrec
auth_mode: token
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  # One zone, because workers exchange table rows at every step.
  availability_zone: us-west-2a
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: FILL_IN_REGISTRY/distrec:gpu
  container_name: distrec
  # The launcher sizes /dev/shm from each node's memory.
  run_options: ["--ulimit nofile=65536:65536", "--env RAY_USAGE_STATS_ENABLED=0"]
  worker_run_options: ["--gpus all"]

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      # The launcher's default is Ubuntu 18.04, which predates CUDA 13.
      ImageId: FILL_IN_AMI
      # Left out, the launcher makes a role with full access to EC2 and S3.
      IamInstanceProfile: {Name: FILL_IN_HEAD_PROFILE}
      # Left out of any node type, the launcher makes a group that opens SSH to the world.
      # provider.security_group only adds rules to that one.
      SecurityGroupIds: [FILL_IN_SECURITY_GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: FILL_IN_AMI
      IamInstanceProfile: {Name: FILL_IN_WORKER_PROFILE}
      SecurityGroupIds: [FILL_IN_SECURITY_GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

# On each host, before the image is pulled. Remove it if the registry is not Amazon ECR.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login -u AWS --password-stdin FILL_IN_REGISTRY

# The image has everything. Left out, these default to pip installs.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The launcher sets RAY_USAGE_STATS_ENABLED itself for the head's commands, so the flag is needed too.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
