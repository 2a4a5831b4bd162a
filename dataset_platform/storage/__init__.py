"""Where the lake lies: a folder, S3 or Azure. Paths, locks and moves that work alike on all three."""
