"""All that knows about coding agents: their transcripts, activity, claims and compaction."""
