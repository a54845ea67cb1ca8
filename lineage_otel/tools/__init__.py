"""The lifecycle of a tool's execution, and the chain of intercepts around it."""
