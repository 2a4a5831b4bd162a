"""The Delta Lake format: log entries and their actions, schemas, Parquet data files and checkpoints."""
