"""Records as OpenTelemetry spans, and their delivery."""
