"""A streaming reverse proxy that gives agents in any language the same lineage. It needs aiohttp."""
