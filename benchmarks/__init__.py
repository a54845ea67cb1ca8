"""What tracing costs. Run them with ``python -m benchmarks``."""
