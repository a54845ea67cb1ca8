"""One hook for each agent framework, which passes its tools through ``tools.chain``."""
