"""SQLite repositories: data that users enter, which no feed can replay, and search tokens."""
