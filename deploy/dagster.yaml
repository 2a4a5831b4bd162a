# Dagster's settings for a server, with its state in PostgreSQL and its runs on Celery workers. See docs/operations.md.
storage:
  postgres:
    # The URL must start with postgresql+psycopg2://
    postgres_url:
      env: DAGSTER_POSTGRES_URL

run_launcher:
  module: dataset_platform.orchestration.celery_launcher
  class: WatchfulCeleryRunLauncher
  config:
    broker: {env: DSP_REDIS_URL}
    backend: {env: DSP_REDIS_URL}
    default_queue: dagster

# Captured output would lie on one worker's disk. A run's log is in PostgreSQL.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# Only for runs whose process died. A load that fails is tried again by its sensor or schedule.
run_retries:
  enabled: true
  max_retries: 3
  retry_on_asset_or_op_failure: false

# A server that does not answer holds up its own sensor only.
sensors:
  use_threads: true
  num_workers: 8

telemetry:
  enabled: false
nux:
  enabled: false

python_logs:
  python_log_level: INFO

concurrency:
  runs:
    # The number of workers, times the --concurrency of each.
    max_concurrent_runs: 4
  pools:
    # Each dataset has a pool, so it has one writer. With `run`, two writers could overlap on first use.
    default_limit: 1
    granularity: op

run_queue:
  dequeue_interval_seconds: 1

run_monitoring:
  enabled: true
  poll_interval_seconds: 15
  free_slots_after_run_end_seconds: 15
  max_runtime_seconds: 43200
  # A run counts as starting while it waits for a free worker.
  start_timeout_seconds: 3600

retention:
  sensor:
    purge_after_days:
      skipped: 1
