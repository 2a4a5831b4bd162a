# Values for Dagster's own chart, with a Kubernetes job for each run. Replace what says example. See docs/operations.md.
# The site and the API are in kubernetes-site.yaml.
global:
  postgresqlSecretName: dagster-postgresql # with the key postgresql-password
generatePostgresqlPasswordSecret: false

postgresql:
  enabled: false
  postgresqlHost: postgres.example.com
  postgresqlUsername: dagster
  postgresqlDatabase: dagster
  postgresqlScheme: postgresql+psycopg2

dagster-user-deployments:
  enabled: true
  deployments:
    - name: datasets
      # The platform's image with the project in /project, where runs cannot write.
      image: &image
        repository: registry.example.com/datasets
        tag: "1"
        pullPolicy: IfNotPresent
      dagsterApiGrpcArgs: [--module-name, dataset_platform.orchestration.definitions]
      port: 4000
      envSecrets: [{name: dataset-platform}] # DSP_PUBLIC_URL, and the values of the project's ${NAME}s
      includeConfigInLaunchedRuns: {enabled: true}
      securityContext: &unprivileged
        runAsNonRoot: true
        runAsUser: 1000 # also for the chart's init containers, whose images would run as root
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}

dagsterWebserver:
  image: *image
  securityContext: *unprivileged
  enableReadOnly: true
  service: {type: ClusterIP, port: 3000}
  readinessProbe:
    httpGet: {path: /server_info, port: 3000}

# The web servers have no login. Reach them only through a proxy, such as that of the Caddyfile.
ingress:
  enabled: false

dagsterDaemon:
  image: *image
  securityContext: *unprivileged
  runCoordinator: {enabled: true}
  runMonitoring:
    enabled: true
    pollIntervalSeconds: 15
    freeSlotsAfterRunEndSeconds: 15
    maxResumeRunAttempts: 0
  runRetries:
    enabled: true
    maxRetries: 3
    retryOnAssetOrOpFailure: false
  sensors: {useThreads: true, numWorkers: 8}

# Dagster does not start with pools and a limit under runCoordinator.
concurrency:
  enabled: true
  runs: {maxConcurrentRuns: 20}
  pools: {defaultLimit: 1, granularity: op}

pythonLogs:
  pythonLogLevel: INFO

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      runK8sConfig:
        jobSpecConfig: {ttlSecondsAfterFinished: 3600}

computeLogManager:
  type: NoOpComputeLogManager

retention:
  enabled: true
  sensor:
    purgeAfterDays: {skipped: 1}

telemetry:
  enabled: false

additionalInstanceConfig:
  nux: {enabled: false}
