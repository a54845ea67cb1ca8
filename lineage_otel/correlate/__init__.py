"""Which call does this result answer, and which run and session is it part of."""
