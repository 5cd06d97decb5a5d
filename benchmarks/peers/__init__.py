"""The scoring job on other stream processors, used only by benchmarks.drain."""
