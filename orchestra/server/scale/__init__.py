"""Replicas on Ray Serve. The HTTP server stays in the launching process, and hands them jobs."""
