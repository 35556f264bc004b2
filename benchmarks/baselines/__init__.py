"""The baselines that the benchmarks compare against."""
