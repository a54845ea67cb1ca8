"""Getting bytes and tool events: HTTP taps, framework hooks and recordings."""
