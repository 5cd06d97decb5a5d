"""Redis repositories: all data that must be committed together with a Kafka offset."""
