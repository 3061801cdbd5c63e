"""A client for OpenAI-compatible chat servers. Judges, grounders and simulated users share it."""
