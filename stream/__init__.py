"""The live pipeline: event ingestion, the Faust worker, online learning and alert delivery."""
