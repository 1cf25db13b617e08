"""Work that fits share: sweeps, folds, leave-one-out, chunks and shards."""
